project(
  'tablekit', 'c', 'cython',
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.13',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('src')

caches = ['__pycache__']
foreach folder : ['_core', '_core/labels', '_core/losses', '_core/reading', '_core/sources',
                  '_kernels', 'datasets', 'engine', 'engine/bordered', 'engine/levels',
                  'engine/correlated', 'engine/sizing', 'engine/solvers',
                  'linalg', 'models', 'models/gam',
                  'models/results', 'plot', 'plot/_content', 'plot/_data', 'plot/_drawing',
                  'saving', 'tables', 'tables/inference',
                  'tables/low_rank', 'tables/polish', 'tables/rank', 'tables/reports', 'terms']
  caches += folder / '__pycache__'
endforeach
install_subdir('tablekit', install_dir: py.get_install_dir(), exclude_directories: caches)
