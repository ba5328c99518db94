project('tierfs', 'c', version: '0.1.0', meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', '-DFUSE_USE_VERSION=312',
  '-DTIERFS_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wno-unused-parameter',
  '-Wno-missing-field-initializers',
  language: 'c')
if get_option('crash_points')
  add_project_arguments('-DTIERFS_CRASH_POINTS', language: 'c')
endif

includes = include_directories('include')
deps = [dependency('threads'), cc.find_library('m')]
foreach name : ['glib-2.0', 'jansson', 'liburing', 'libxxhash', 'libzstd', 'rocksdb', 'libarchive',
  'libcrypto']
  deps += dependency(name, include_type: 'system')
endforeach

sources = []
foreach part : ['base', 'index', 'store', 'policy', 'manifest', 'engine']
  subdir('tiering' / part)
endforeach
# Only the engine is given the path to its own private headers.
engine = static_library('engine', engine_sources, include_directories: [includes, 'tiering'], dependencies: deps)
tiering = declare_dependency(
  link_with: [engine, static_library('tiering', sources, include_directories: includes, dependencies: deps)],
  include_directories: includes, dependencies: deps)

subdir('fs')
subdir('tools')
tierfs = executable('tierfs', tools, dependencies: [fs, tiering], install: true)
subdir('tests/unit')
subdir('packaging')
