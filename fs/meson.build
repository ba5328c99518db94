fs_deps = [dependency('fuse3', version: '>=3.10', include_type: 'system'),
  dependency('libseccomp', version: '>=2.5'), dependency('libsystemd')]
fs_deps += dependency('libmicrohttpd', version: '>=0.9.71', include_type: 'system')
fs_sources = []
fs_sources += files('attributes.c', 'channel.c', 'connection.c', 'control.c', 'entry.c')
fs_sources += files('exporter.c', 'handle.c', 'io.c', 'kernel.c', 'loop.c', 'metrics.c', 'mounting.c')
fs_sources += files('names.c', 'notifier.c', 'open_table.c', 'planfile.c', 'query.c', 'readahead.c', 'readdir.c', 'request.c')
fs_sources += files('resend.c', 'sandbox.c', 'session.c', 'supervisor.c', 'waits.c', 'watch.c', 'worker.c')
fs_sources += files('controlfile.c', 'pass.c', 'proc.c', 'pseudofile.c', 'stop.c', 'xattr.c')
fs_sources += files('image.c', 'image_keeper.c')
fs = declare_dependency(link_with: static_library('fs', fs_sources, dependencies: [fs_deps, tiering]),
  dependencies: fs_deps)
