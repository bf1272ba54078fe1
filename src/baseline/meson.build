foreach name : vector_kernels
  py.extension_module(name, generated[name], c_args: c_flags, include_directories: headers,
                      dependencies: libm, install: true, subdir: 'tablekit/_kernels/baseline')
endforeach
