"""Nothing here is callable from Python; see cython_api.pxd."""
