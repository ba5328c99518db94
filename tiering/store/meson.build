subdir('s3')
sources += files('checksum.c', 'transfer.c')
