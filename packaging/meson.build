prefix = get_option('prefix')
datadir = get_option('datadir')
paths = {'bindir': prefix / get_option('bindir'), 'libexecdir': prefix / get_option('libexecdir')}

# As install_symlink() does from Meson 0.61.
meson.add_install_script('sh', '-ec',
  'mkdir -p "$DESTDIR$0"; for name in mount.tierfs umount.fuse.tierfs; do ln -sfn "$1" "$DESTDIR$0/$name"; done',
  prefix / get_option('mount_helper_dir'), paths['bindir'] / 'tierfs')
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
install_data('../README.md', '../CHANGELOG.md', '../CONTRIBUTING.md', install_dir: datadir / 'doc/tierfs')
install_subdir('../docs', install_dir: datadir / 'doc/tierfs')

lowdown = find_program('lowdown', required: get_option('man'))
if lowdown.found()
  custom_target('man', output: 'man', depfile: 'man.d', install: true, install_dir: datadir,
    command: [find_program('manual.py'), tierfs, lowdown, '@SOURCE_ROOT@/docs', '@OUTPUT@', '@DEPFILE@'])
endif
