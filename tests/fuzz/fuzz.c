/* libFuzzer's entry points. TIERFS_FUZZ_TARGET names the target, and `run` builds and starts it. */
#include "targets.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static const struct target *chosen;

/* Puts the target's samples in its corpus, which is the last argument. */
int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
	for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
		if (g_strcmp0(targets[i].name, g_getenv("TIERFS_FUZZ_TARGET")) == 0)
			chosen = &targets[i];
	if (!chosen) {
		for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
			g_print("%s\n", targets[i].name);
		_exit(2);
	}
	for (size_t i = 0; i < TARGET_SAMPLES_MAX && chosen->samples[i]; i++) {
		g_autofree char *path = g_strdup_printf("%s/sample-%zu", (*argv)[*argc - 1], i);
		g_file_set_contents(path, chosen->samples[i], -1, NULL);
	}
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
	g_autoptr(GString) input = g_string_new_len((const char *)data, (gssize)bytes);
	chosen->check(input);
	return 0;
}
