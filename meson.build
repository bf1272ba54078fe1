project(
  'tablekit', 'c', 'cython',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('src')

caches = ['__pycache__']
foreach folder : ['_core', '_io', '_kernels', 'datasets', 'linalg', 'plot', 'smooth',
                  'smooth/solvers', 'tables', 'tables/low_rank']
  caches += folder / '__pycache__'
endforeach
install_subdir('tablekit', install_dir: py.get_install_dir(), exclude_directories: caches)
