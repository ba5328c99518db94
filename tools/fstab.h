/* fstab: the program as mount(8) runs it, for `mount -t tierfs` and /etc/fstab. */
#pragma once

#define FSTAB_HELPER "mount.tierfs"

/* `arguments` starts with the program's name. Returns the exit status that mount(8) documents. */
int fstab_main(char **arguments);
