// Classifies points with a model from `flexops export`, through TensorFlow's C interface.
// docs/serving.md shows how to compile it.
//
//   label_points LIBRARY.so EXPORTED_FOLDER POSITIONS ATTRIBUTES
//
// POSITIONS holds raw float64 [N, 3] and ATTRIBUTES raw float32 [N, A]. It prints N class codes.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tensorflow/c/c_api.h"

static void fail(const char* subject, const char* message) {
  fprintf(stderr, "error: %s: %s\n", subject, message);
  exit(1);
}

static void check(const char* subject, const TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) fail(subject, TF_Message(status));
}

static size_t file_size(const char* path) {
  struct stat file;
  if (stat(path, &file) != 0) fail(path, strerror(errno));
  if (!S_ISREG(file.st_mode)) fail(path, "it is not a regular file");
  return file.st_size;
}

static TF_Tensor* read_matrix(const char* path, TF_DataType type, int64_t rows, int64_t columns) {
  const size_t bytes = rows * columns * TF_DataTypeSize(type);
  if (file_size(path) != bytes) fail(path, "its size does not fit the points and the model");
  TF_Tensor* matrix = TF_AllocateTensor(type, (int64_t[]){rows, columns}, 2, bytes);
  if (!matrix) fail(path, "it does not fit in memory");
  FILE* file = fopen(path, "rb");
  if (!file || fread(TF_TensorData(matrix), 1, bytes, file) != bytes) fail(path, strerror(errno));
  fclose(file);
  return matrix;
}

static TF_Output find_input(TF_Graph* graph, const char* name) {
  TF_Operation* placeholder = TF_GraphOperationByName(graph, name);
  if (!placeholder) fail(name, "the model has no such input, so it is not an exported labeller");
  return (TF_Output){placeholder, 0};
}

int main(int argc, char** argv) {
  if (argc != 5) fail("usage", "label_points LIBRARY.so EXPORTED_FOLDER POSITIONS ATTRIBUTES");
  const char *library = argv[1], *folder = argv[2], *positions = argv[3], *attributes = argv[4];
  TF_Status* status = TF_NewStatus();

  // The model only names the ops, so they must be there first.
  TF_Library* ops = TF_LoadLibrary(library, status);
  check(library, status);
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tags[] = {"serve"};
  TF_Session* session =
      TF_LoadSessionFromSavedModel(options, NULL, folder, tags, 1, graph, NULL, status);
  check(folder, status);

  const TF_Output inputs[] = {find_input(graph, "serving_default_positions"),
                              find_input(graph, "serving_default_attributes")};
  int64_t attribute_shape[2];
  TF_GraphGetTensorShape(graph, inputs[1], attribute_shape, 2, status);
  check(folder, status);
  // The name of the call that takes the inputs varies. Its outputs are in the order of their
  // names: labels, then logits.
  TF_Input call;
  if (TF_OperationOutputConsumers(inputs[0], &call, 1) != 1) fail(folder, "it is not a labeller");
  const TF_Output output = {call.oper, 0};

  const int64_t count = file_size(positions) / sizeof(double[3]);
  TF_Tensor* values[] = {read_matrix(positions, TF_DOUBLE, count, 3),
                         read_matrix(attributes, TF_FLOAT, count, attribute_shape[1])};
  TF_Tensor* labels;
  TF_SessionRun(session, NULL, inputs, values, 2, &output, &labels, 1, NULL, 0, NULL, status);
  check(folder, status);
  const int32_t* codes = TF_TensorData(labels);
  for (int64_t i = 0; i < count; ++i) printf("%d\n", codes[i]);
  if (fflush(stdout) != 0 || ferror(stdout)) fail("standard output", strerror(errno));

  TF_DeleteTensor(labels);
  TF_DeleteTensor(values[0]);
  TF_DeleteTensor(values[1]);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteLibraryHandle(ops);
  TF_DeleteStatus(status);
  return 0;
}
