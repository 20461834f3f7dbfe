"""How this package's loops are compiled. That fixes the order of each sum, whatever the batch."""

from wsidask.compiling import for_kernels, for_python

compiled = for_python(nogil=True, fastmath=True)
step = for_kernels(fastmath=True)
