"""Point-cloud files: LAS, LAZ, COPC, PLY and PCD. Their libraries come with the extra `[cli]`."""

from tf_flexops.io.cloud import PointCloud
from tf_flexops.io.files import check_writable, read, write

__all__ = ["PointCloud", "check_writable", "read", "write"]
