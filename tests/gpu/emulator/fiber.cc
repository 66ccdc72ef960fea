#include "tests/gpu/emulator/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

#include <cstdlib>

// Saves the callee-saved registers on this stack and its top in *from, then does the reverse.
extern "C" void SwitchStack(void** from, void* to);
asm(R"(
  .pushsection .text
SwitchStack:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret
  .popsection
)");

namespace emulator {
namespace {

constexpr size_t kStackBytes = 256 << 10, kGuardBytes = 4096;
constexpr int kSavedRegisters = 6;

Fiber* running;
void* scheduler;
const void* scheduler_stack;
size_t scheduler_stack_bytes;

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body) {
  void* const memory =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, kGuardBytes, PROT_NONE) != 0) std::abort();
  stack_ = static_cast<char*>(memory);
  // The first switch returns into Start, aligned as after a call.
  void** const top = reinterpret_cast<void**>(stack_ + kStackBytes) - 2;
  *top = reinterpret_cast<void*>(&Start);
  saved_ = top - kSavedRegisters;
}

void Fiber::Start() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  running->body_();
}

void Fiber::Resume() {
  running = this;
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, stack_, kStackBytes);
  SwitchStack(&scheduler, saved_);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void Fiber::Yield() {
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, scheduler_stack, scheduler_stack_bytes);
  SwitchStack(&running->saved_, scheduler);
  __sanitizer_finish_switch_fiber(fake_stack, &scheduler_stack, &scheduler_stack_bytes);
}

}  // namespace emulator
