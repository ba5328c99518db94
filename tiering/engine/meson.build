# From the top layer down.
engine_sources = []
engine_sources += files(
  'api/control.c', 'api/inquiry.c', 'api/io.c', 'api/journal.c', 'api/modules.c', 'api/mount.c',
  'api/names.c', 'api/offline.c', 'api/packs.c', 'api/rebuild.c', 'api/rpc_dataset.c', 'api/rpc_policy.c',
  'api/rpc_tiers.c',
)
engine_sources += files(
  'mount/attach.c', 'mount/ballast.c', 'mount/drive_setup.c', 'mount/numbering.c', 'mount/probe.c',
  'mount/reattach.c', 'mount/status.c', 'mount/tick.c',
)
engine_sources += files(
  'repair/backup.c', 'repair/backup_file.c', 'repair/comeback.c', 'repair/disk_life.c',
  'repair/doctor_disks.c', 'repair/doctor_stores.c', 'repair/findings.c', 'repair/fsck.c',
  'repair/fsck_cold.c', 'repair/fsck_flash.c', 'repair/lost_and_found.c', 'repair/recover.c',
  'repair/relocate.c', 'repair/relocate_keys.c', 'repair/restore.c', 'repair/schedule.c', 'repair/scrub.c',
  'repair/scrub_fix.c', 'repair/sweep.c', 'repair/unindexed.c',
)
engine_sources += files(
  'commands/allowance.c', 'commands/bulk_move.c', 'commands/enforce.c', 'commands/explain.c',
  'commands/explain_next.c', 'commands/flush_as.c', 'commands/freeze.c', 'commands/holders.c',
  'commands/import.c', 'commands/move_command.c', 'commands/pack_gather.c', 'commands/pins.c',
  'commands/repin.c', 'commands/share.c', 'commands/tuning.c', 'commands/user_pinning.c', 'commands/vacate.c',
  'commands/verify.c', 'commands/verify_pack.c', 'commands/version_deletion.c', 'commands/version_packing.c',
  'commands/version_report.c', 'commands/version_reserving.c', 'commands/version_staging.c', 'commands/walk.c',
)
engine_sources += files(
  'access/commit.c', 'access/consistency.c', 'access/copy_check.c', 'access/create.c', 'access/describe.c',
  'access/lookup.c', 'access/open.c', 'access/parent.c', 'access/read.c', 'access/readdir.c',
  'access/refused.c', 'access/remove.c', 'access/rename.c', 'access/setattr.c', 'access/sharing.c',
  'access/shorten.c', 'access/verdict.c', 'access/version_open.c', 'access/view.c', 'access/writable.c',
  'access/write.c', 'access/xattr.c',
)
engine_sources += files(
  'prefetch/plan.c', 'prefetch/plan_seek.c', 'prefetch/planner.c', 'prefetch/prefetch.c',
  'prefetch/prefetch_fill.c', 'prefetch/prefetch_runs.c', 'prefetch/resolve_as.c', 'prefetch/spool.c',
  'prefetch/tree_cursor.c',
)
engine_sources += files(
  'writeback/append.c', 'writeback/dispatch.c', 'writeback/drain.c', 'writeback/flush.c', 'writeback/holds.c',
  'writeback/reconcile.c', 'writeback/removal.c', 'writeback/report.c', 'writeback/runner.c',
  'writeback/snapshot.c', 'writeback/tree_expand.c', 'writeback/tree_rekey.c', 'writeback/tree_rename.c',
  'writeback/undo.c', 'writeback/upload.c', 'writeback/writeback.c',
)
engine_sources += files(
  'fetch/admit.c', 'fetch/extent.c', 'fetch/fill.c', 'fetch/sampling.c', 'fetch/source.c', 'fetch/stage.c',
  'fetch/stream.c',
)
engine_sources += files(
  'placement/chunk_move.c', 'placement/compress.c', 'placement/evict.c', 'placement/growth.c',
  'placement/headroom.c', 'placement/move.c', 'placement/place.c', 'placement/spill.c',
)
engine_sources += files(
  'versions/catalog.c', 'versions/catalog_publish.c', 'versions/gate.c', 'versions/imports.c',
  'versions/kept.c', 'versions/kept_sweep.c', 'versions/manifest_cache.c', 'versions/pack.c',
  'versions/pack_mounts.c', 'versions/pack_sweep.c', 'versions/pack_writer.c', 'versions/version.c',
  'versions/version_bytes.c', 'versions/version_inode.c', 'versions/version_move.c',
  'versions/version_pack.c', 'versions/version_requests.c', 'versions/version_source.c',
  'versions/version_stale.c', 'versions/version_view.c',
)
engine_sources += files(
  'namespace/certainty.c', 'namespace/duplicate.c', 'namespace/external.c', 'namespace/external_check.c',
  'namespace/follow.c', 'namespace/learn.c', 'namespace/list_ahead.c', 'namespace/listing.c',
  'namespace/question.c', 'namespace/recheck.c', 'namespace/refresh.c', 'namespace/refresher.c',
  'namespace/restamp.c', 'namespace/sample.c', 'namespace/scan.c', 'namespace/standing.c',
)
engine_sources += files(
  'files/chunk_map.c', 'files/copy.c', 'files/copy_checksum.c', 'files/data_path.c', 'files/descriptor.c',
  'files/durability.c', 'files/file_table.c', 'files/heat_table.c', 'files/orphans.c', 'files/pack_advice.c',
  'files/page_cache.c', 'files/part.c', 'files/partial.c', 'files/room.c', 'files/stream_table.c',
  'files/sync.c', 'files/throttle.c', 'files/tier_recorder.c', 'files/tracer.c', 'files/trash.c',
  'files/usage.c', 'files/version_passthrough.c', 'files/writing.c',
)
engine_sources += files(
  'state/bandwidth.c', 'state/change_watch.c', 'state/check_budget.c', 'state/claim.c', 'state/cold_record.c',
  'state/conflicts.c', 'state/constraints.c', 'state/content.c', 'state/corrections.c', 'state/delay.c',
  'state/flushes.c', 'state/freshness.c', 'state/live_policy.c', 'state/moved_trees.c', 'state/names.c',
  'state/pin_table.c', 'state/queue.c', 'state/queue_status.c', 'state/queued.c', 'state/quota.c',
  'state/refusals.c', 'state/related.c', 'state/rights.c', 'state/shared_scope.c', 'state/stale.c',
  'state/user_pins.c',
)
engine_sources += files(
  'core/absence.c', 'core/disks.c', 'core/drive.c', 'core/health.c', 'core/marker.c', 'core/task_group.c',
  'core/tier_lock.c', 'core/tier_record.c', 'core/timer.c', 'core/waiter.c', 'core/work.c',
)
