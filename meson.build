project(
  'tablekit', 'c', 'cython',
  version: '0.1.0.dev0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('src')

install_subdir('tablekit', install_dir: py.get_install_dir(), exclude_directories: [
  '__pycache__', '_core/__pycache__', '_kernels/__pycache__', 'datasets/__pycache__',
  'linalg/__pycache__', 'plot/__pycache__', 'smooth/__pycache__', 'smooth/solvers/__pycache__',
  'tables/__pycache__',
])
