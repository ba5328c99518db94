/* The life of a content, as engine/state/content.h tabulates it. */
#include "../../tiering/engine/state/content.h"

#include "aborts.h"

#define MTIME_NS 1000
#define BYTES 4

static const struct checksum old_sum = {1, 1}, new_sum = {2, 2};

static struct stat copy_of(off_t bytes, int64_t mtime_ns)
{
	return (struct stat){.st_size = bytes, .st_mtim = {.tv_nsec = mtime_ns}};
}

static void look(struct content *content, off_t bytes, int64_t mtime_ns)
{
	struct stat copy = copy_of(bytes, mtime_ns);
	content_note_stat(content, &copy);
}

static struct content clean(void)
{
	struct content content;
	content_init_from_cold(&content, 7, 7, "f", &(struct object){.size_bytes = BYTES, .version = "v1"});
	content.copy = (struct copy){COPY_PLAIN, TIER_HOT, 8, 8};
	content.sum = old_sum;
	content.summed = true;
	return content;
}

static struct content writing(void)
{
	struct content content = clean();
	content_begin_write(&content, MTIME_NS, true, true);
	return content;
}

static struct content dirty(void)
{
	struct content content = writing();
	look(&content, BYTES, MTIME_NS + 1);
	content_seal(&content, &new_sum, 9);
	return content;
}

static enum content_fate fate(const struct content *content, off_t bytes, int64_t mtime_ns)
{
	struct stat copy = copy_of(bytes, mtime_ns);
	return content_judge_power_loss(content, &copy, true);
}

static void a_change_is_dirty_until_its_own_generation_is_stored(void **state)
{
	struct content content = dirty();
	assert_int_equal(content_state(&content), CONTENT_DIRTY);
	assert_false(content_needs_cold_bytes(&content));
	uint64_t sent = content_upload_generation(&content, false);

	content_begin_write(&content, MTIME_NS, false, false);
	content_seal(&content, &old_sum, 10);
	content_note_stored(&content, "f", "v2", sent);
	assert_int_equal(content_state(&content), CONTENT_DIRTY);
	content_note_stored(&content, "f", "v3", content_upload_generation(&content, false));
	assert_int_equal(content_state(&content), CONTENT_CLEAN);
}

static void an_open_that_changes_nothing_ends_clean(void **state)
{
	struct content untouched = writing(), rewritten = writing();
	assert_true(content_needs_cold_bytes(&untouched));
	content_seal(&untouched, NULL, 9);
	assert_int_equal(content_state(&untouched), CONTENT_CLEAN);

	look(&rewritten, BYTES, MTIME_NS + 1);
	content_seal(&rewritten, &old_sum, 9);
	assert_int_equal(content_state(&rewritten), CONTENT_CLEAN);
	assert_false(content_was_written_here(&rewritten));
}

static void a_snapshot_never_makes_a_new_file_clean(void **state)
{
	struct content content;
	content_init_created(&content, 7, &(struct copy){COPY_PLAIN}, MTIME_NS);
	assert_int_equal(content_upload_generation(&content, false), GENERATION_SNAPSHOT);
	content_note_stored(&content, "f", "v1", GENERATION_SNAPSHOT);
	content.summed = true;
	content.sum = new_sum;
	content_seal(&content, &new_sum, 9);
	assert_int_equal(content_state(&content), CONTENT_DIRTY);
}

static void a_checkpoint_is_not_sent_again_unless_it_changes(void **state)
{
	for (int changes = 0; changes < 2; changes++) {
		struct content content = writing();
		content_checkpoint(&content, &new_sum);
		content_note_stored(&content, "f", "v2", content_upload_generation(&content, true));
		content_seal(&content, changes ? &old_sum : &new_sum, 9);
		assert_int_equal(content_state(&content), changes ? CONTENT_DIRTY : CONTENT_CLEAN);
	}
}

static void no_seal_takes_back_a_cold_copy_that_is_lost_or_disowned(void **state)
{
	void (*const losses[])(struct content *) = {content_lose_cold, content_disown_cold};
	for (size_t i = 0; i < 2; i++) {
		struct content content = clean();
		losses[i](&content);
		content_begin_write(&content, MTIME_NS, true, true);
		content_seal(&content, NULL, 9);
		assert_int_equal(content_state(&content), CONTENT_DIRTY);
	}
}

static void only_an_overwrite_that_nobody_synced_gives_way(void **state)
{
	struct content content = writing();
	assert_int_equal(fate(&content, BYTES, MTIME_NS), FATE_UNTOUCHED);
	assert_int_equal(fate(&content, BYTES, MTIME_NS + 1), FATE_SET_ASIDE);
	content_note_fsynced(&content);
	assert_int_equal(fate(&content, BYTES, MTIME_NS), FATE_KEPT);
	content_note_truncated(&content, true);
	assert_int_equal(fate(&content, BYTES, MTIME_NS), FATE_SET_ASIDE);
	assert_int_equal(content_judge_power_loss(&content, &(struct stat){0}, false), FATE_KEPT);
}

static void a_promise_outlasts_a_truncate_and_a_seal_until_the_bytes_are_stored(void **state)
{
	struct content content = writing();
	content_promise(&content);
	assert_int_equal(fate(&content, BYTES, MTIME_NS), FATE_KEPT);
	content_note_truncated(&content, true);
	look(&content, 0, MTIME_NS + 1);
	assert_int_equal(fate(&content, 0, MTIME_NS), FATE_SET_ASIDE);
	assert_int_equal(fate(&content, BYTES, MTIME_NS), FATE_KEPT_WITH_OLD);
	content_seal(&content, &new_sum, 9);
	assert_int_equal(fate(&content, BYTES, MTIME_NS), FATE_KEPT_WITH_OLD);
	content_note_stored(&content, "f", "v2", content.generation);
	assert_false(content.promised);
}

static void a_promised_file_that_was_only_read_is_clean_again_after_a_power_cut(void **state)
{
	struct content content = writing();
	struct stat copy = copy_of(BYTES, MTIME_NS);
	content_promise(&content);
	content_resume_write(&content, &copy);
	assert_true(content_needs_checksum(&content));
	content_seal(&content, &old_sum, 9);
	assert_int_equal(content_state(&content), CONTENT_CLEAN);
}

static void an_upload_may_build_on_a_cold_object_unless_that_is_known_to_differ(void **state)
{
	struct content content = dirty(), disowned = clean();
	content_note_cold_moved(&content, "g");
	assert_false(content.rewritten);
	content_begin_write(&content, MTIME_NS, true, true);
	content_note_truncated(&content, false);
	content_note_stored(&content, "h", "held", content.cold_generation);
	assert_true(content.rewritten);
	content_note_stored(&content, "f", "v2", GENERATION_SNAPSHOT);
	assert_false(content.rewritten);

	content_disown_cold(&disowned);
	content_begin_write(&disowned, MTIME_NS, true, true);
	assert_true(disowned.rewritten);
}

static void transitions_that_the_table_lacks_abort(void **state)
{
	struct content was_clean = clean(), was_writing = writing(), was_dirty = dirty();
	assert_aborts(content_begin_write(&was_writing, 0, false, false));
	assert_aborts(content_seal(&was_dirty, &new_sum, 9));
	assert_aborts(content_promise(&was_clean));
	assert_aborts(content_note_writer(&was_dirty, true));
	assert_aborts(content_note_fsynced(&was_clean));
	assert_aborts(content_note_truncated(&was_dirty, false));
	assert_aborts(content_note_stored(&was_writing, "f", "v2", was_writing.generation));
	assert_aborts(content_abandon_write(&was_dirty));
	assert_aborts(content_disown_cold(&was_dirty));
	assert_aborts(content_forget_checksum(&was_dirty));
	assert_aborts(content_forget_checksum(&was_clean));
	was_clean.copy.form = COPY_NONE;
	assert_aborts(content_lose_cold(&was_clean));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_change_is_dirty_until_its_own_generation_is_stored),
		cmocka_unit_test(an_open_that_changes_nothing_ends_clean),
		cmocka_unit_test(a_snapshot_never_makes_a_new_file_clean),
		cmocka_unit_test(a_checkpoint_is_not_sent_again_unless_it_changes),
		cmocka_unit_test(no_seal_takes_back_a_cold_copy_that_is_lost_or_disowned),
		cmocka_unit_test(only_an_overwrite_that_nobody_synced_gives_way),
		cmocka_unit_test(a_promise_outlasts_a_truncate_and_a_seal_until_the_bytes_are_stored),
		cmocka_unit_test(a_promised_file_that_was_only_read_is_clean_again_after_a_power_cut),
		cmocka_unit_test(an_upload_may_build_on_a_cold_object_unless_that_is_known_to_differ),
		cmocka_unit_test(transitions_that_the_table_lacks_abort),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
