if not get_option('s3').disabled()
  add_project_arguments('-DTIERFS_S3', language: 'c')
  foreach name : ['libcurl', 'expat']
    deps += dependency(name, include_type: 'system')
  endforeach
  sources += files(
    'access_keys.c',
    'alias.c',
    'append.c',
    'aws.c',
    'client.c',
    'conditions.c',
    'credentials.c',
    'explain.c',
    'http.c',
    'instance.c',
    'keys.c',
    'list.c',
    'metadata.c',
    'multipart.c',
    'object.c',
    'page.c',
    'parallel.c',
    'probe.c',
    'process.c',
    'profile.c',
    'remove.c',
    'role.c',
    's3.c',
    'server_features.c',
    'settings.c',
    'sigv4.c',
    'source_request.c',
    'sources.c',
    'throttle.c',
    'upload_journal.c',
    'write.c',
    'xml.c',
  )
endif
