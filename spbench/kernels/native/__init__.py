"""C++ sources of the native back end. The built library is installed in this package."""
