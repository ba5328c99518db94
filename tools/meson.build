tools = files('client.c', 'command.c', 'flush.c', 'main.c', 'mount.c', 'mounts.c', 'move.c', 'shard.c', 'progress_bar.c',
  'refresh.c', 'restart.c', 'status.c', 'umount.c', 'where.c')
tools += files('fstab.c', 'relocate.c')
tools += files('drain.c', 'explain.c', 'link.c', 'list.c', 'policy.c')
tools += files('bench/bench.c', 'bench/data.c', 'bench/loads.c', 'bench/trial.c')
tools += files('simulate.c', 'simulate_report.c', 'trace.c')
tools += files('backup.c', 'findings.c', 'fsck.c', 'offline.c', 'recover.c', 'scrub.c')
tools += files('plan.c')
tools += files('dataset/address.c', 'dataset/bundles.c', 'dataset/dataset.c', 'dataset/compare.c',
  'dataset/job.c', 'dataset/requests.c', 'dataset/versions.c')
tools += files('top/top.c', 'top/draw.c', 'top/view.c')
tools += files('doctor/doctor.c', 'doctor/config.c', 'doctor/mount.c')
