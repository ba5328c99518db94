/* victims: which residents leave a tier to make room for a newcomer. The mount and the simulator both choose
 * here, and differ only in where their samples come from. Pure.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct newcomer {
	int priority;
	double next_read_s;
	bool forced; /* It displaces the coldest, however hot they are. */
};

struct victim {
	uint64_t id, bytes;
	int priority;
	double next_read_s;
	bool is_chunk; /* Only this chunk of the file leaves. */
	uint64_t chunk;
};

/* A few random residents that may leave. Starts as zeros. */
struct victim_sample {
	unsigned count;
	struct victim first; /* To leave. */
};

void victim_sample_add(struct victim_sample *sample, const struct victim *resident);
bool victim_sample_is_full(const struct victim_sample *sample);

struct residents {
	/* Fills in a sample, with none that has been taken. It may fall short, or stay empty. */
	void (*sample)(void *arg, struct victim_sample *sample);
	/* How the newcomer fared against it. If it `wins`, sample->first is taken. */
	void (*judged)(void *arg, const struct victim_sample *sample, bool wins);
	void *arg;
};

/* Takes victims until they hold `bytes`. False if there are not enough, and then none should leave. */
bool victims_choose(const struct newcomer *newcomer, uint64_t bytes, const struct residents *residents);
