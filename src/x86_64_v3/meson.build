v3_flags = cc.get_argument_syntax() == 'msvc' ? ['/arch:AVX2'] : ['-mavx2', '-mfma', '-mpopcnt']
foreach name : vector_kernels
  py.extension_module(name, generated[name], c_args: c_flags + v3_flags,
                      include_directories: headers, dependencies: libm,
                      install: true, subdir: 'tablekit/_kernels/x86_64_v3')
endforeach
