sources += files('bundle.c', 'bundle_read.c', 'bundle_write.c')
sources += files('compressed.c', 'digest.c', 'erofs.c', 'line.c', 'manifest.c', 'version_header.c')
