#include "command.h"
#include "fstab.h"

#include "backup.h"
#include "bench/bench.h"
#include "dataset/dataset.h"
#include "doctor/doctor.h"
#include "drain.h"
#include "explain.h"
#include "flush.h"
#include "fs/image.h"
#include "fs/supervisor.h"
#include "fs/worker.h"
#include "fsck.h"
#include "mount.h"
#include "move.h"
#include "plan.h"
#include "policy.h"
#include "recover.h"
#include "refresh.h"
#include "relocate.h"
#include "restart.h"
#include "scrub.h"
#include "status.h"
#include "top/top.h"
#include "trace.h"
#include "umount.h"
#include "where.h"

#include <stdio.h>

static const struct command *const commands[] = {
	&command_mount,   &command_umount,  &command_status,   &command_top,    &command_doctor,
	&command_where,   &command_plan,    &command_promote,  &command_demote, &command_pin,
	&command_unpin,   &command_explain, &command_policy,   &command_trace,  &command_flush,
	&command_refresh, &command_restart, &command_dataset,  &command_bench,  &command_scrub,
	&command_fsck,    &command_recover, &command_relocate, &command_backup, &command_drain,
};

static void print_help(FILE *out)
{
	fputs("Usage: tierfs COMMAND [OPTION...] PATH...\n\n"
	      "A filesystem that keeps datasets on a cold tier (a directory or S3) and serves\n"
	      "what is being read from flash.\n\nCommands:\n",
	      out);
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
	fputs("\n'tierfs COMMAND --help' lists a command's options, and 'tierfs --version'\n"
	      "prints the version. Exit status: 0 done, 1 failed, 2 wrong usage,\n"
	      "3 unmounted with data unflushed.\n",
	      out);
}

static int dispatch(char **arguments)
{
	const char *word = arguments[0];
	if (g_str_equal(word, "worker"))
		return worker_main(arguments + 1);
	if (g_str_equal(word, "image"))
		return image_main(arguments + 1);
	if (g_str_equal(word, "--version")) {
		puts("tierfs " TIERFS_VERSION);
		return 0;
	}
	if (g_str_equal(word, "--help") || g_str_equal(word, "-h")) {
		print_help(stdout);
		return 0;
	}
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		if (g_str_equal(word, commands[i]->name))
			return commands[i]->run(arguments);
	return command_misused(NULL, "unknown command '%s'", word);
}

int main(int argc, char **argv)
{
	if (argc && g_str_has_suffix(argv[0], UMOUNT_HELPER))
		return umount_helper_main(argv);
	if (argc && g_str_has_suffix(argv[0], FSTAB_HELPER))
		return fstab_main(argv);
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	int status = dispatch(argv + 1);
	if (fflush(stdout) || ferror(stdout))
		return command_fail("cannot write to standard output: %s", g_strerror(errno));
	return status;
}
