subdir('s3')
