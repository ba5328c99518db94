prefix = get_option('prefix')
datadir = get_option('datadir')
paths = {'bindir': prefix / get_option('bindir'), 'libexecdir': prefix / get_option('libexecdir')}

install_symlink('mount.tierfs', pointing_to: paths['bindir'] / 'tierfs',
  install_dir: get_option('mount_helper_dir'))
configure_file(input: 'systemd/tierfs@.service.in', output: 'tierfs@.service', configuration: paths,
  install_dir: 'lib/systemd/system')
configure_file(input: 'serve.in', output: 'serve', configuration: paths,
  install_dir: get_option('libexecdir') / 'tierfs', install_mode: 'rwxr-xr-x')
install_data('exclude-from-updatedb', 'restart-outdated', install_dir: get_option('libexecdir') / 'tierfs',
  install_mode: 'rwxr-xr-x')

install_data('completion/tierfs.bash', rename: 'tierfs', install_dir: datadir / 'bash-completion/completions')
# Debian's zsh searches only the first under /usr, and only the second under /usr/local.
install_data('completion/_tierfs',
  install_dir: datadir / 'zsh' / (prefix == '/usr' ? 'vendor-completions' : 'site-functions'))

install_data('example.ini', install_dir: datadir / 'tierfs')
foreach folder : ['container', 'monitoring', 'slurm']
  install_subdir(folder, install_dir: datadir / 'tierfs')
endforeach
install_data('../README.md', install_dir: datadir / 'doc/tierfs')
install_subdir('../docs', install_dir: datadir / 'doc/tierfs')

lowdown = find_program('lowdown', required: get_option('man'))
if lowdown.found()
  custom_target('man', output: 'man', depfile: 'man.d', install: true, install_dir: datadir,
    env: {'ASAN_OPTIONS': 'detect_leaks=0'}, # --help exits from the middle of a function.
    command: [find_program('manual.py'), tierfs, lowdown, '@SOURCE_ROOT@/docs', '@OUTPUT@', '@DEPFILE@'])
endif
