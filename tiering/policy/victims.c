#include "policy/victims.h"

#include "policy/heat.h"
#include "policy/rules.h"

void victim_sample_add(struct victim_sample *sample, const struct victim *resident)
{
	if (!sample->count++ || rules_leaves_first(resident->priority, resident->next_read_s,
						   sample->first.priority, sample->first.next_read_s))
		sample->first = *resident;
}

bool victim_sample_is_full(const struct victim_sample *sample)
{
	return sample->count >= HEAT_SAMPLE;
}

bool victims_choose(const struct newcomer *newcomer, uint64_t bytes, const struct residents *residents)
{
	/* A large newcomer needs many wins in a row, so each win excuses one unlucky sample. */
	for (uint64_t found_bytes = 0, wins = 0, losses = 0; found_bytes < bytes;) {
		struct victim_sample sample = {0};
		residents->sample(residents->arg, &sample);
		bool won = sample.count && (newcomer->forced ||
					    rules_displaces(newcomer->priority, newcomer->next_read_s,
							    sample.first.priority, sample.first.next_read_s));
		residents->judged(residents->arg, &sample, won);
		if (won) {
			found_bytes += sample.first.bytes;
			wins++;
		} else if (!sample.count || ++losses > wins) {
			return false;
		}
	}
	return true;
}
