sources += files('compress.c', 'copy.c', 'tracer.c')
sources += files('convoy.c', 'delay.c', 'explain.c', 'outlook.c', 'patrol.c', 'pins.c', 'repin.c', 'rulebook.c',
  'standing.c', 'tuning.c', 'victims.c')
sources += files('ballast.c', 'probe.c', 'revive.c')
sources += files('attach.c', 'check.c', 'claim.c', 'describe.c', 'dispatch.c', 'fetch.c', 'files.c', 'fill.c',
  'flush.c', 'headroom.c', 'health.c', 'jobs.c', 'keep.c', 'listing.c', 'move.c', 'names.c', 'open.c', 'orders.c',
  'orphans.c', 'outside.c', 'place.c', 'queue.c', 'recover.c', 'refresh.c', 'removal.c', 'scan.c', 'settle.c',
  'stream.c', 'sweep.c', 'tiers.c', 'upkeep.c', 'upload.c', 'walk.c', 'warmth.c', 'window.c', 'writeback.c',
  'written.c')
sources += files('backup.c', 'backup_file.c', 'care.c', 'findings.c', 'fsck.c', 'fsck_cold.c', 'fsck_flash.c',
  'mend.c', 'rebuild.c', 'restore.c', 'salvage.c', 'scrub.c')
sources += files('onward.c', 'plan.c', 'planner.c', 'prefetch.c', 'prefetch_fill.c', 'prefetch_runs.c', 'reach.c',
  'spool.c', 'stage.c')
sources += files('crew.c', 'lend.c', 'versions/borrow.c', 'versions/catalog.c', 'versions/freeze.c',
  'versions/frozen.c', 'versions/holder.c', 'versions/import.c', 'versions/kept.c', 'versions/requests.c',
  'versions/shelf.c', 'versions/survey.c', 'versions/sweep.c', 'versions/verify.c')
sources += files('usage.c')
sources += files('checkup.c', 'checkup_disks.c')
sources += files('source.c', 'cluster/consistency.c', 'cluster/refresher.c', 'cluster/share.c')
