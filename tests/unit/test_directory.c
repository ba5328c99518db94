#include "directory_rig.h"

#include "base/clock.h"

#define NOBODY 65534

static const char *write_id_of(const char *key)
{
	static struct store_details details;
	struct object object;
	assert_int_equal(store->ops->stat(store, key, &object, &details, &err), 0);
	return details.write_id;
}

static void looking_creates_nothing(void **state)
{
	assert_int_equal(listed(""), 0);
	assert_int_equal(listed("gone/"), 0);
	assert_string_equal(seen("").version, "dir");
	assert_int_equal(store->ops->tidy(store, &err), 0);
	assert_int_equal(store->ops->check(store, &err), 0);
	assert_int_equal(names_in("cold"), 0);
}

static void a_put_has_its_attributes_until_edited(void **state)
{
	assert_int_equal(put("d/f", "x", NULL), -ENOTDIR);
	assert_int_equal(put("d/", "", NULL), 0);
	assert_int_equal(put_change(change_of("d/f", S_IFREG | 0640, NULL), "hello"), 0);
	struct object object = seen("d/f"), other;
	assert_int_equal(object.attributes.mode, S_IFREG | 0640);
	assert_int_equal(object.attributes.mtime_ns, MTIME_NS);
	assert_string_equal(write_id_of("d/f"), "id-1");
	assert_int_equal(store->ops->stat(store, "d", &other, NULL, &err), -ENOENT);
	assert_int_equal(store->ops->stat(store, "d/f/", &other, NULL, &err), -ENOENT);
	char bytes[4] = "";
	assert_int_equal(store->ops->read(store, "d/f", object.version, 2, bytes, 3, NULL, &err), 0);
	assert_string_equal(bytes, "llo");
	assert_int_equal(store->ops->read(store, "d/f", object.version, 3, bytes, 3, NULL, &err), -EIO);

	scratch_write("cold/d/f", "HELLO");
	assert_string_equal(write_id_of("d/f"), "");
	assert_int_equal(store->ops->read(store, "d/f", object.version, 2, bytes, 3, NULL, &err), -ESTALE);
	assert_int_equal(put("d/f", "mine", &object), -ESTALE);
	assert_int_equal(put("d/f", "mine", NULL), -ESTALE);
	assert_int_equal(put("d/f/", "", NULL), -ESTALE);
	assert_int_equal(remove_key("d/f", object), -ESTALE);
	assert_int_equal(remove_key("d/", seen("d/")), -ENOTEMPTY);
	assert_file_holds("cold/d/f", "HELLO");

	object = seen("d/f");
	assert_int_equal(put_change(change_of("d/f", S_IFLNK | 0777, &object), "target"), 0);
	g_autofree char *target = g_file_read_link("cold/d/f", NULL);
	assert_string_equal(target, "target");
	struct store_removal removals[] = {
		{"d/f", seen("d/f"), 1}, {"d/absent", object, 1}, {"d/", seen("d/"), 1}};
	store->ops->remove(store, removals, 3, &err);
	assert_int_equal(removals[0].result | removals[1].result | removals[2].result, 0);
	assert_int_equal(listed("") + names_in("cold/.tierfs/tmp"), 0);
}

static void symlinks_and_fifos_lead_nowhere(void **state)
{
	assert_int_equal(put("f", "x", NULL), 0);
	struct object object = seen("f"), other;
	assert_int_equal(mkdir("outside", 0755) | rename("cold/f", "outside/f") |
				 symlink("../outside", "cold/link") | mkfifo("cold/f", 0644),
			 0);
	char byte;
	assert_int_equal(listed(""), 1);
	assert_int_equal(listed("link/"), 0);
	assert_int_equal(store->ops->stat(store, "link/f", &other, NULL, &err), -ENOENT);
	assert_int_equal(store->ops->read(store, "link/f", object.version, 0, &byte, 1, NULL, &err), -ESTALE);
	assert_int_equal(store->ops->read(store, "f", object.version, 0, &byte, 1, NULL, &err), -ESTALE);
	assert_int_equal(put("link/g", "x", NULL), -ENOTDIR);
	assert_int_equal(put("link/", "", NULL), -ESTALE);
	assert_int_equal(put("../g", "x", NULL), -EINVAL);
	assert_int_equal(remove_key("link/f", object), 0);
	assert_int_equal(names_in("outside"), 1);
}

static void keys_may_be_longer_than_a_path(void **state)
{
	g_autofree char *name = g_strnfill(255, '\xff');
	g_autoptr(GString) key = g_string_new(NULL);
	for (int depth = 0; depth < 31; depth++) {
		g_string_append_printf(key, "%s/", name);
		assert_int_equal(put(key->str, "", NULL), 0);
		assert_int_equal(listed(key->str), 0);
	}
	assert_int_equal(put(g_string_append(key, name)->str, "x", NULL), 0);
	char byte;
	assert_int_equal(store->ops->read(store, key->str, seen(key->str).version, 0, &byte, 1, NULL, &err),
			 0);
	assert_int_equal(store->ops->accepts(store, g_string_append(key, "/x")->str), -ENAMETOOLONG);
}

static void a_large_listing_is_whole(void **state)
{
	scratch_write("cold/.tierfs-tmp-a-user-file", "");
	for (int i = 0; i < 17000; i++) {
		g_autofree char *path = g_strdup_printf("cold/%d", i);
		assert_int_equal(link("cold/.tierfs-tmp-a-user-file", path), 0);
	}
	assert_int_equal(put(STORE_PRIVATE "a/b", "x", NULL), 0);
	assert_int_equal(listed(""), 17001);
	assert_int_equal(listed(STORE_PRIVATE "a/"), 1);
}

static void holes_are_kept_and_a_short_source_is_refused(void **state)
{
	AUTO_CLOSE int fd = open("sparse", O_RDWR | O_CREAT, 0600);
	assert_int_equal(pwrite(fd, "x", 1, 1 << 29), 1);
	assert_int_equal(ftruncate(fd, 1 << 30), 0);
	struct store_change change = change_of("a", S_IFREG | 0644, NULL);
	struct object a, b;
	assert_int_equal(
		store->ops->put(store, &change, &(struct store_source){fd, (1 << 30) + 1, NULL}, &a, &err),
		-EAGAIN);
	assert_int_equal(store->ops->put(store, &change, &(struct store_source){fd, 1 << 30, NULL}, &a, &err),
			 0);
	change.key = "b";
	assert_int_equal(store->ops->copy(store, &change, "a", &a, false, &b, &err), 0);
	char bytes[3];
	assert_int_equal(store->ops->read(store, "b", b.version, (1 << 29) - 1, bytes, 3, NULL, &err), 0);
	assert_memory_equal(bytes, "\0x\0", 3);
	struct stat st;
	assert_int_equal(stat("cold/b", &st), 0);
	assert_true(st.st_size == 1 << 30 && st.st_blocks <= 8192 && st.st_nlink == 1);
}

static void a_copy_shares_only_what_it_may(void **state)
{
	assert_int_equal(put("a", "bytes", NULL), 0);
	struct object a = seen("a"), b, c;
	struct store_change change = change_of("b", S_IFREG | 0644, NULL);
	change.write_id = "id-2";
	assert_int_equal(store->ops->copy(store, &change, "a", &a, true, &b, &err), 0);
	assert_string_equal(b.version, seen("a").version);
	assert_true(store_matches(store, a.version, b.version));
	assert_string_equal(write_id_of("b"), "id-2");
	assert_string_not_equal(write_id_of("a"), "id-2");

	/* A crash may have kept the first link from being recorded, so its id outlives a second. */
	change = change_of("twin", S_IFREG | 0644, NULL);
	change.write_id = "id-3";
	assert_int_equal(store->ops->copy(store, &change, "a", &a, true, &c, &err), 0);
	assert_string_equal(write_id_of("twin"), "id-3");
	assert_string_equal(write_id_of("b"), "id-2");
	assert_int_equal(remove_key("twin", c), 0);

	change = change_of("b", S_IFREG | 0600, &b);
	assert_int_equal(store->ops->copy(store, &change, "b", &b, false, &b, &err), 0);
	assert_int_equal(b.attributes.mode, S_IFREG | 0600);
	assert_int_equal(seen("a").attributes.mode, S_IFREG | 0644);

	a = seen("a");
	change = change_of("a", S_IFREG | 0400, &a);
	assert_int_equal(store->ops->copy(store, &change, "a", &a, false, &c, &err), 0);
	assert_true(store_matches(store, a.version, c.version));
	a = c;
	assert_int_equal(seen("a").attributes.mode, S_IFREG | 0400);

	change = change_of("c", S_IFREG | 0400, NULL);
	change.attributes.mtime_ns = -1;
	assert_int_equal(store->ops->copy(store, &change, "a", &a, true, &c, &err), 0);
	assert_string_equal(seen("a").version, a.version);
	assert_file_holds("cold/c", "bytes");
}

static enum likeness likeness_to(const struct object *before)
{
	return store_compare(store, before->version, seen("f").version);
}

/* Timestamps come from a clock that ticks every few milliseconds. */
static void await_next_timestamp(void)
{
	struct timespec now, coarse;
	clock_gettime(CLOCK_REALTIME, &now);
	do
		clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
	while (clock_from_timespec(coarse) <= clock_from_timespec(now) + NS_PER_MS);
}

static void write_in_disguise(const char *text)
{
	await_next_timestamp();
	AUTO_CLOSE int fd = open("cold/f", O_WRONLY | O_CREAT, 0644);
	const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_to_timespec(MTIME_NS)};
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	assert_int_equal(futimens(fd, times), 0);
}

static void equal_size_and_mtime_hide_nothing(void **state)
{
	assert_int_equal(put("f", "one", NULL), 0);
	struct object object = seen("f");
	write_in_disguise("two");
	assert_int_equal(likeness_to(&object), LIKENESS_REWRITTEN);
	assert_int_equal(remove_key("f", object), -ESTALE);
	assert_int_equal(put("f", "mine", &object), -ESTALE);

	object = seen("f");
	await_next_timestamp();
	assert_int_equal(chmod("cold/f", 0600), 0);
	assert_int_equal(likeness_to(&object), LIKENESS_PRESUMED);

	assert_int_equal(unlink("cold/f"), 0);
	write_in_disguise("two");
	assert_in_range(likeness_to(&object), LIKENESS_REPLACED, LIKENESS_REWRITTEN);
	write_in_disguise("three");
	assert_int_equal(likeness_to(&object), LIKENESS_NONE);
}

static void versions_outlive_a_copy_and_an_upgrade(void **state)
{
	assert_int_equal(put("f", "one", NULL), 0);
	struct object object = seen("f"), released = object;
	*strchr(released.version, '@') = '\0';
	rig_reopen_as("ab12");
	assert_int_equal(likeness_to(&released), LIKENESS_SAME);

	assert_int_equal(rename("cold", "old") | mkdir("cold", 0755), 0);
	write_in_disguise("one");
	rig_reopen_as("ab12");
	assert_int_equal(likeness_to(&object), LIKENESS_PRESUMED);
	assert_int_equal(likeness_to(&released), LIKENESS_PRESUMED);

	assert_int_equal(unlink("cold/f"), 0);
	write_in_disguise("one");
	assert_true(likeness_to(&object) < LIKENESS_PRESUMED && likeness_to(&released) < LIKENESS_PRESUMED);
}

static bool refuse_at_the_end(void *arg, uint64_t sent_bytes)
{
	return sent_bytes;
}

static void an_abandoned_put_leaves_nothing(void **state)
{
	struct store_change change = change_of("f", S_IFREG | 0644, NULL);
	change.proceed = refuse_at_the_end;
	assert_int_equal(put_change(change, "x"), -ECANCELED);
	assert_int_equal(listed("") + names_in("cold/.tierfs/tmp"), 0);
}

static void a_lost_root_is_unreachable_not_empty(void **state)
{
	assert_int_equal(rename("cold", "moved") | mkdir("cold", 0755), 0);
	assert_int_equal(store->ops->check(store, &err), -EHOSTUNREACH);
	assert_int_equal(rmdir("moved"), 0);
	struct object object;
	assert_int_equal(store->ops->stat(store, "f", &object, NULL, &err), -EHOSTUNREACH);
	assert_int_equal(store->ops->list(store, "", count_page, &(size_t){0}, NULL, &err), -EHOSTUNREACH);
}

static bool use_read_only_directory_without_root(void)
{
	if (geteuid() == 0)
		assert_true(!chmod(".", 0777) && !chown("cold", NOBODY, NOBODY) && !setgid(NOBODY) &&
			    !setuid(NOBODY));
	assert_int_equal(put_change(change_of("d/", S_IFDIR | 0555, NULL), ""), 0);
	assert_int_equal(put("d/sub/", "", NULL), 0);
	struct store_change change = change_of("d/f", S_IFREG | 04555, NULL);
	change.attributes.uid = 0;
	assert_int_equal(put_change(change, "x"), 0);
	struct object object = seen("d/f");
	assert_int_equal(object.attributes.mode, S_IFREG | 0555);
	assert_string_equal(write_id_of("d/f"), "id-1");
	assert_int_equal(put("d/f", "y", &object), 0);
	assert_int_equal(remove_key("d/f", seen("d/f")) | remove_key("d/sub/", seen("d/sub/")), 0);
	assert_int_equal(seen("d/").attributes.mode, S_IFDIR | 0555);
	assert_int_equal(names_in("cold/d"), 0);

	assert_false(store->read_only);
	assert_int_equal(chmod("cold", 0555), 0);
	rig_reopen_as("ab12");
	return store->read_only;
}

static void a_user_can_fill_and_empty_a_read_only_directory(void **state)
{
	assert_in_child(use_read_only_directory_without_root);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(looking_creates_nothing),
		RIG_TEST(a_put_has_its_attributes_until_edited),
		RIG_TEST(symlinks_and_fifos_lead_nowhere),
		RIG_TEST(keys_may_be_longer_than_a_path),
		RIG_TEST(a_large_listing_is_whole),
		RIG_TEST(holes_are_kept_and_a_short_source_is_refused),
		RIG_TEST(a_copy_shares_only_what_it_may),
		RIG_TEST(equal_size_and_mtime_hide_nothing),
		RIG_TEST(versions_outlive_a_copy_and_an_upgrade),
		RIG_TEST(an_abandoned_put_leaves_nothing),
		RIG_TEST(a_lost_root_is_unreachable_not_empty),
		RIG_TEST(a_user_can_fill_and_empty_a_read_only_directory),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
