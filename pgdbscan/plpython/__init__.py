"""The entry points that the PL/Python functions of every release import, which run the kernels inside the server.

Any role may call those functions, and kernels do not check indexes, so each entry point validates its arguments.
"""

from pgdbscan.plpython.dbscan import label_geometries, label_rows
from pgdbscan.plpython.hierarchy import check_hierarchy, label_hierarchy

__all__ = ["check_hierarchy", "label_geometries", "label_hierarchy", "label_rows"]
