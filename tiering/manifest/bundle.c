#include "manifest/bundle.h"

#include <fcntl.h>

int bundle_temporary(const char *scratch, FILE **ret, struct error *err)
{
	int fd = open(scratch, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 || !(*ret = fdopen(fd, "w+")))
		return error_sys(err, -errno, "cannot make a temporary file in %s", scratch);
	return 0;
}
