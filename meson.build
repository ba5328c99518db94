project('tierfs', 'c', version: '0.2.0', meson_version: '>=0.56',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', '-DFUSE_USE_VERSION=35',
  '-DTIERFS_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wno-unused-parameter',
  '-Wno-missing-field-initializers',
  language: 'c')
if get_option('crash_points')
  add_project_arguments('-DTIERFS_CRASH_POINTS', language: 'c')
endif

includes = include_directories('include')
deps = [dependency('threads'), cc.find_library('m')]
# The floors are Debian 11's versions, which are below those of Ubuntu 22.04 and RHEL 9.
floors = {'glib-2.0': '2.66', 'jansson': '2.13', 'libxxhash': '0.8', 'libzstd': '1.4.8',
  'libarchive': '3.4', 'libcrypto': '1.1.1'}
foreach name, floor : floors
  deps += dependency(name, version: '>=' + floor, include_type: 'system')
endforeach
rocksdb = dependency('rocksdb', method: 'pkg-config', include_type: 'system', required: false)
deps += rocksdb.found() ? rocksdb : cc.find_library('rocksdb') # Debian's 6.11 has no pkg-config file.
if dependency('glib-2.0').version().version_compare('<2.70')
  add_project_arguments('-include', meson.current_source_dir() / 'tiering/base/backports.h', language: 'c')
endif
if not cc.has_header_symbol('rocksdb/c.h', 'rocksdb_flush_wal', dependencies: deps)
  add_project_arguments('-include', meson.current_source_dir() / 'tiering/index/backports.h', language: 'c')
endif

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
