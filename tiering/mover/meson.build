sources += files('attach.c', 'claim.c', 'courtesy.c', 'crew.c', 'describe.c', 'health.c', 'jobs.c', 'tiers.c', 'upkeep.c',
  'usage.c')
sources += files('cluster/consistency.c', 'cluster/refresher.c', 'cluster/share.c')
sources += files('namespace/check.c', 'namespace/listing.c', 'namespace/names.c', 'namespace/orphans.c',
  'namespace/outside.c', 'namespace/refresh.c', 'namespace/scan.c', 'namespace/walk.c')
sources += files('placement/compress.c', 'placement/convoy.c', 'placement/copy.c', 'placement/explain.c',
  'placement/headroom.c', 'placement/move.c', 'placement/orders.c', 'placement/outlook.c',
  'placement/patrol.c', 'placement/pins.c', 'placement/place.c', 'placement/repin.c', 'placement/rulebook.c',
  'placement/standing.c', 'placement/tracer.c', 'placement/tuning.c', 'placement/victims.c',
  'placement/warmth.c')
sources += files('prefetch/onward.c', 'prefetch/plan.c', 'prefetch/planner.c', 'prefetch/prefetch.c',
  'prefetch/prefetch_fill.c', 'prefetch/prefetch_runs.c', 'prefetch/reach.c', 'prefetch/spool.c',
  'prefetch/stage.c')
sources += files('reading/fetch.c', 'reading/files.c', 'reading/fill.c', 'reading/keep.c', 'reading/lend.c',
  'reading/open.c', 'reading/source.c', 'reading/stream.c', 'reading/window.c')
sources += files('repair/backup.c', 'repair/backup_file.c', 'repair/ballast.c', 'repair/care.c',
  'repair/checkup.c', 'repair/checkup_disks.c', 'repair/findings.c', 'repair/fsck.c', 'repair/fsck_cold.c',
  'repair/fsck_flash.c', 'repair/mend.c', 'repair/probe.c', 'repair/rebuild.c', 'repair/recover.c',
  'repair/restore.c', 'repair/revive.c', 'repair/salvage.c', 'repair/scrub.c', 'repair/sweep.c')
sources += files('versions/borrow.c', 'versions/catalog.c', 'versions/freeze.c', 'versions/frozen.c',
  'versions/holder.c', 'versions/import.c', 'versions/kept.c', 'versions/requests.c', 'versions/shelf.c',
  'versions/survey.c', 'versions/sweep.c', 'versions/verify.c')
sources += files('writeback/delay.c', 'writeback/dispatch.c', 'writeback/flush.c', 'writeback/queue.c',
  'writeback/removal.c', 'writeback/settle.c', 'writeback/upload.c', 'writeback/writeback.c',
  'writeback/written.c')
