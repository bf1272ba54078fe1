cc = meson.get_compiler('c')
cython = find_program('cython')
checked = get_option('boundscheck') ? 'True' : 'False'
cython_flags = [
  '-3', '-I', meson.current_source_dir(),
  '-I', meson.project_source_root(),
  '-X', 'boundscheck=' + checked, '-X', 'initializedcheck=' + checked,
  '-X', 'wraparound=False', '-X', 'cdivision=True', '-X', 'auto_pickle=False',
  '--shared', 'tablekit._kernels._cyutility',
]
# Fused multiply-adds happen only where a kernel asks, so medians agree bit for bit at every level.
c_flags = cc.get_supported_arguments('-ffp-contract=off', '-fno-math-errno')
headers = include_directories('.')
libm = cc.find_library('m', required: false)

# Built once, and built once per CPU level.
plain_kernels = ['cpu', 'graph', 'coded', 'banded', 'kronecker', 'triangles', 'pairs']
vector_kernels = ['polish', 'dense', 'splines', 'rotations', 'stencil', 'radial', 'strips',
                  'levels']

generated = {}
foreach name : plain_kernels + vector_kernels
  translated = custom_target(
    input: name + '.pyx', output: name + '.cython.c', depfile: name + '.cython.c.dep',
    command: [cython, cython_flags, '-M', '--module-name', 'tablekit._kernels.' + name,
              '@INPUT@', '-o', '@OUTPUT@'],
  )
  generated += {name: custom_target(
    input: translated, output: name + '.c',
    command: [py, files('force_inline.py'), '@INPUT@', '@OUTPUT@'],
  )}
endforeach
generated += {'_cyutility': custom_target(
  output: '_cyutility.c', command: [cython, '-3', '--generate-shared', '@OUTPUT@'],
)}

foreach name : plain_kernels + ['_cyutility']
  py.extension_module(name, generated[name], c_args: c_flags, include_directories: headers,
                      dependencies: libm, install: true, subdir: 'tablekit/_kernels')
endforeach

api = custom_target(
  input: 'cython_api.pyx', output: 'cython_api.c', depfile: 'cython_api.c.dep',
  command: [cython, cython_flags, '-M', '--module-name', 'tablekit.cython_api',
            '@INPUT@', '-o', '@OUTPUT@'],
)
py.extension_module('cython_api', api, install: true, subdir: 'tablekit')

subdir('baseline')
if host_machine.cpu_family() == 'x86_64'
  subdir('x86_64_v3')
endif
