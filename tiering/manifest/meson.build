sources += files('bundle_read.c', 'bundle_write.c', 'compressed.c', 'digest.c', 'erofs.c', 'line.c', 'manifest.c', 'version_header.c')
