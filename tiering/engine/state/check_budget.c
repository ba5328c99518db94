#include "check_budget.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/scope.h"

#include <string.h>
#include <xxhash.h>

#define KINDS 1024
#define NAMES 4096
/* Credit is time. A name that was tried before is being waited for, or saved again, and costs less. */
#define NEW_NAME_NS (2 * NS_PER_S)
#define KNOWN_NAME_NS (NEW_NAME_NS / 16)
#define ANSWER_NS (20 * NS_PER_MS)

static const int64_t credit_max_ns[] = {
	[CHECK_ABSENT] = 16 * NEW_NAME_NS, [CHECK_REPLACE] = 8 * NEW_NAME_NS, [CHECK_OPEN] = 8 * NEW_NAME_NS};

struct kind {
	int64_t full_ns;   /* When it will have all its credit again. */
	int64_t denied_ns; /* When it last had too little. */
};

struct name {
	uint64_t hash;
	int64_t granted_ns[CHECK_OPEN]; /* When it was first granted, for each reason; or 0. */
	int64_t answered_ns;
	bool looked_up;
};

struct check_budget {
	struct lock lock;
	struct kind kinds[KINDS], all_opens;
	struct name names[NAMES];
};

struct check_budget *check_budget_new(void)
{
	struct check_budget *budget = g_new0(struct check_budget, 1);
	budget->lock = LOCK_OF_RANK(RANK_LEAF);
	return budget;
}

static struct kind *budget_kind(struct check_budget *budget, enum check_reason reason, uint64_t tree,
				const char *name)
{
	const char *extension = strrchr(name, '.') ?: "";
	/* A number or a random suffix is not an extension. */
	if (strlen(extension) > 5 || strpbrk(extension, "0123456789"))
		extension = ".";
	return &budget->kinds[XXH3_64bits_withSeed(extension, strlen(extension), tree * 4 + reason) % KINDS];
}

/* With `adds`, it takes the place of whichever name was there. Otherwise it may be NULL. */
static struct name *budget_name(struct check_budget *budget, struct check_subject subject, bool adds)
{
	uint64_t hash = XXH3_64bits_withSeed(subject.name, strlen(subject.name), subject.directory);
	struct name *name = &budget->names[hash % NAMES];
	if (name->hash != hash && adds)
		*name = (struct name){hash};
	return name->hash == hash ? name : NULL;
}

/* A try that is denied takes what credit there is, if it `drains`. */
static bool kind_take(struct kind *kind, enum check_reason reason, int64_t cost_ns, bool drains,
		      int64_t now_ns)
{
	int64_t full_ns = MAX(kind->full_ns, now_ns) + cost_ns, empty_ns = now_ns + credit_max_ns[reason];
	if (full_ns <= empty_ns || drains)
		kind->full_ns = MIN(full_ns, empty_ns);
	if (full_ns > empty_ns)
		kind->denied_ns = now_ns;
	return full_ns <= empty_ns;
}

bool check_budget_take(struct check_budget *budget, enum check_reason reason, uint64_t tree,
		       struct check_subject subject, int64_t now_ns)
{
	LOCKED(&budget->lock);
	struct kind *kind = budget_kind(budget, reason, tree, subject.name);
	if (reason == CHECK_OPEN)
		return kind_take(kind, reason, NEW_NAME_NS, true, now_ns) &&
		       kind_take(&budget->all_opens, reason, NEW_NAME_NS, false, now_ns);

	const struct name *known = budget_name(budget, subject, false);
	int64_t granted_ns = known ? known->granted_ns[reason] : 0;
	/* It was among the first of a flood, and would come back in every epoch. */
	if (reason == CHECK_ABSENT && granted_ns && granted_ns <= kind->denied_ns)
		return false;
	if (!kind_take(kind, reason, granted_ns ? KNOWN_NAME_NS : NEW_NAME_NS, true, now_ns))
		return false;
	budget_name(budget, subject, true)->granted_ns[reason] = granted_ns ?: now_ns;
	return true;
}

void check_budget_refund(struct check_budget *budget, uint64_t tree, struct check_subject subject)
{
	LOCKED(&budget->lock);
	struct name *name = budget_name(budget, subject, false);
	if (!name || !name->granted_ns[CHECK_ABSENT])
		return;
	name->granted_ns[CHECK_ABSENT] = 0;
	budget_kind(budget, CHECK_ABSENT, tree, subject.name)->full_ns -= NEW_NAME_NS;
}

void check_budget_note_answer(struct check_budget *budget, struct check_subject subject, int64_t now_ns)
{
	LOCKED(&budget->lock);
	budget_name(budget, subject, true)->answered_ns = now_ns;
}

bool check_budget_has_answer(struct check_budget *budget, struct check_subject subject, int64_t now_ns)
{
	LOCKED(&budget->lock);
	const struct name *name = budget_name(budget, subject, false);
	return name && now_ns - name->answered_ns < ANSWER_NS;
}

void check_budget_note_lookup(struct check_budget *budget, struct check_subject subject, bool parked)
{
	LOCKED(&budget->lock);
	struct name *name = budget_name(budget, subject, parked);
	if (name)
		name->looked_up = parked;
}

bool check_budget_is_looked_up(struct check_budget *budget, struct check_subject subject)
{
	LOCKED(&budget->lock);
	const struct name *name = budget_name(budget, subject, false);
	return name && name->looked_up;
}
