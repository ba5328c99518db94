#include "fs/sandbox.h"

#include "base/scope.h"

#include <seccomp.h>
#include <sys/socket.h>

static int sandbox_load(scmp_filter_ctx filter)
{
	TRY(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1));
	TRY(seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1));
	/* Before Linux 5.16, a filter would otherwise turn on a slow mitigation meant for untrusted code. */
	TRY(seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1));
	/* Another ABI has other call numbers, which the rules below would not match. */
	TRY(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(EPERM)));
	TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(socket), 1,
			     SCMP_A0(SCMP_CMP_NE, AF_UNIX)));
	TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(socketpair), 1,
			     SCMP_A0(SCMP_CMP_NE, AF_UNIX)));
	/* A ring can make a socket unseen. */
	TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_setup), 0));
	return seccomp_load(filter);
}

int sandbox_forbid_network(struct error *err)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int r = filter ? sandbox_load(filter) : -ENOMEM;
	seccomp_release(filter);
	if (r < 0)
		return error_sys(err, r, "local-only mode needs seccomp, but the kernel refused the filter");
	return 0;
}
