/* Outside writers and crashes at the worst moment (I7), injected by standing in for the rename calls. */
#include "directory_rig.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>

/* Each fault strikes once, at the next rename from or to the name "f". */
static const char *intruded_path;
static bool crash_after, lack_flags;

int renameat2(int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
	bool decisive = g_str_equal(from, "f") || g_str_equal(to, "f");
	if (lack_flags && flags) {
		errno = EINVAL;
		return -1;
	}
	if (decisive && intruded_path)
		scratch_write(g_steal_pointer(&intruded_path), "foreign");
	int r = (int)syscall(SYS_renameat2, from_fd, from, to_fd, to, flags);
	if (decisive && crash_after)
		_exit(r);
	return r;
}

int renameat(int from_fd, const char *from, int to_fd, const char *to)
{
	return renameat2(from_fd, from, to_fd, to, 0);
}

static void a_last_moment_write_is_put_back(void **state)
{
	intruded_path = "cold/f";
	assert_int_equal(put("f", "new", NULL), -ESTALE);
	assert_file_holds("cold/f", "foreign");

	scratch_write("cold/f", "old");
	struct object object = seen("f");
	intruded_path = "cold/f";
	assert_int_equal(put("f", "new", &object), -ESTALE);
	assert_file_holds("cold/f", "foreign");

	scratch_write("cold/f", "old");
	intruded_path = "cold/f";
	assert_int_equal(remove_key("f", seen("f")), -ESTALE);
	assert_file_holds("cold/f", "foreign");
	assert_int_equal(names_in("cold/.tierfs/tmp") + names_in("cold/.tierfs/lost+found"), 0);
}

static const char *victim = "f";

static bool crash_replacing(void)
{
	struct object object = seen(victim);
	crash_after = true;
	put(victim, "new", &object);
	return false;
}

static bool crash_removing(void)
{
	crash_after = true;
	remove_key(victim, seen(victim));
	return false;
}

static void tidy_clears_only_its_own(void **state)
{
	scratch_write("cold/f", "old");
	assert_in_child(crash_replacing);
	assert_file_holds("cold/f", "new");
	/* To the session that made it, the stage is a change in progress. */
	assert_int_equal(store->ops->tidy(store, &err), 0);
	rig_reopen_as("ab");
	assert_int_equal(store->ops->tidy(store, &err), 0);
	assert_int_equal(names_in("cold/.tierfs/tmp"), 1);
	rig_reopen_as("ab12");
	assert_int_equal(store->ops->tidy(store, &err), 0);
	assert_int_equal(names_in("cold/.tierfs/tmp") + names_in("cold/.tierfs/lost+found"), 0);
}

static void tidy_keeps_a_displaced_foreign_file(void **state)
{
	bool (*const crashes[])(void) = {crash_replacing, crash_removing};
	for (size_t i = 0; i < G_N_ELEMENTS(crashes); i++) {
		scratch_write("cold/f", "old");
		intruded_path = "cold/f";
		assert_in_child(crashes[i]);
		intruded_path = NULL;
		rig_reopen_as("ab12");
		assert_int_equal(store->ops->tidy(store, &err), 0);
		g_autoptr(GDir) rescued = g_dir_open("cold/.tierfs/lost+found", 0, NULL);
		assert_non_null(rescued);
		struct stat folder;
		assert_int_equal(stat("cold/.tierfs/lost+found", &folder), 0);
		assert_int_equal(folder.st_mode & ACCESSPERMS, 0700);
		g_autofree char *path =
			g_build_filename("cold/.tierfs/lost+found", g_dir_read_name(rescued), NULL);
		assert_file_holds(path, "foreign");
		assert_int_equal(unlink(path), 0);
	}
}

static void a_filesystem_without_rename_flags_works(void **state)
{
	lack_flags = true;
	assert_int_equal(put("f", "one", NULL), 0);
	struct object object = seen("f");
	assert_int_equal(put("f", "two", &object), 0);
	assert_int_equal(put("f", "three", &object), -ESTALE);
	assert_file_holds("cold/f", "two");
	assert_int_equal(names_in("cold/.tierfs/tmp"), 0);
	lack_flags = false;
}

static void a_sub_mount_is_written_and_tidied(void **state)
{
	if (unshare(CLONE_NEWNS) < 0) {
		print_message("SKIPPED: mounting needs root\n");
		skip();
	}
	assert_int_equal(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL), 0);
	assert_int_equal(mkdir("cold/sub", 0755) | mount("none", "cold/sub", "tmpfs", 0, NULL), 0);
	rig_reopen_as("ab12");
	assert_int_equal(put("a", "bytes", NULL), 0);
	struct object a = seen("a"), copy;
	struct store_change change = change_of("sub/f", S_IFREG | 0644, NULL);
	assert_int_equal(store->ops->copy(store, &change, "a", &a, true, &copy, &err), 0);
	assert_file_holds("cold/sub/f", "bytes");

	victim = "sub/f";
	assert_in_child(crash_replacing);
	assert_int_equal(names_in("cold/sub"), 2);
	assert_int_equal(listed("sub/"), 1);
	rig_reopen_as("ab12");
	assert_int_equal(store->ops->tidy(store, &err), 0);
	assert_int_equal(remove_key("sub/f", seen("sub/f")), 0);
	assert_int_equal(names_in("cold/sub") + names_in("state"), 0);
	assert_int_equal(umount("cold/sub"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_last_moment_write_is_put_back),
		RIG_TEST(tidy_clears_only_its_own),
		RIG_TEST(tidy_keeps_a_displaced_foreign_file),
		RIG_TEST(a_filesystem_without_rename_flags_works),
		RIG_TEST(a_sub_mount_is_written_and_tidied),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
