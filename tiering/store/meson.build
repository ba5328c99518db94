subdir('s3')
sources += files('checksum.c', 'local.c', 'transfer.c', 'store.c', 'directory.c', 'directory_fill.c',
  'directory_publish.c', 'directory_read.c', 'directory_stage.c', 'directory_write.c')
sources += files('directory_lineage.c', 'directory_version.c')
sources += files('directory_append.c', 'directory_attributes.c', 'directory_rename.c')
sources += files('frames_read.c', 'frames_write.c', 'compressor.c')
sources += files('checksum_hole.c', 'meter.c')
sources += files('blocks.c', 'directory_filesystem.c', 'identity.c', 'timeout.c', 'timeout_ops.c')
sources += files('shared/chunk.c', 'shared/read.c', 'shared/tier.c', 'shared/trim.c')
