"""Reads and writes point-cloud files.

The formats are LAS, LAZ, COPC, PLY, PCD, E57, NumPy, KITTI and text tables. The libraries for
LAS, LAZ, COPC, PCD and E57 come with the extra `[cli]`.
"""

from tf_flexops.io.cloud import PointCloud
from tf_flexops.io.files import check_writable, read, write

__all__ = ["PointCloud", "check_writable", "read", "write"]
