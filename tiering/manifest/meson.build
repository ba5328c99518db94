sources += files('bundle_read.c', 'bundle_write.c', 'digest.c', 'erofs.c', 'line.c', 'manifest.c', 'packed.c', 'version_header.c')
