fs_deps = [dependency('fuse3', version: '>=3.10', include_type: 'system'),
  dependency('libseccomp', version: '>=2.5'), dependency('libsystemd')]
fs_deps += dependency('libmicrohttpd', version: '>=0.9.71', include_type: 'system')
fs = declare_dependency(
  link_with: static_library('fs',
    files('channel.c', 'control.c', 'create.c', 'disks.c', 'frozen.c', 'orders_dataset.c',
      'handle.c', 'io.c', 'kernel.c', 'lookup.c', 'loop.c',
      'mounting.c', 'notifier.c', 'orders.c', 'orders_policy.c', 'parent.c', 'questions.c', 'readdir.c', 'remove.c', 'rename.c',
      'exporter.c', 'metrics.c', 'waits.c',
      'replay.c', 'request.c', 'sandbox.c', 'session.c', 'setattr.c', 'sharing.c', 'supervisor.c', 'table.c', 'worker.c',
      'xattr.c', 'planfile.c', 'watch.c'),
    dependencies: [fs_deps, tiering]),
  dependencies: fs_deps)
