#include "server_features.h"

static const char *const names[FEATURE_COUNT] = {
	[FEATURE_PUT_IF_FREE] = "put_if_free",
	[FEATURE_PUT_IF_MATCH] = "put_if_match",
	[FEATURE_QUOTED_ETAG] = "quoted_etag",
	[FEATURE_PUT_IF_PRESENT] = "put_if_present",
	[FEATURE_DELETE_IF_MATCH] = "delete_if_match",
	[FEATURE_COPY_SOURCE_IF_MATCH] = "copy_source_if_match",
	[FEATURE_COPY_CONDITIONS] = "copy_conditions",
	[FEATURE_PART_COPY] = "part_copy",
	[FEATURE_PART_SHA256] = "part_sha256",
	[FEATURE_PART_SOURCE_IF_MATCH] = "part_source_if_match",
	[FEATURE_COMPLETION_CONDITIONS] = "completion_conditions",
};

void s3_features_learn(struct s3_features *features, enum s3_feature feature, bool supported)
{
	features->answers[feature] = supported ? ANSWER_YES : ANSWER_NO;
}

bool s3_features_have(const struct s3_features *features, enum s3_feature feature)
{
	return features->answers[feature] == ANSWER_YES;
}

bool s3_features_lack(const struct s3_features *features, enum s3_feature feature)
{
	return features->answers[feature] == ANSWER_NO;
}

void s3_features_describe(const struct s3_features *features, json_t *object)
{
	json_t *known = json_object();
	for (int feature = 0; feature < FEATURE_COUNT; feature++)
		if (features->answers[feature] != ANSWER_UNKNOWN)
			json_object_set_new(known, names[feature],
					    json_boolean(s3_features_have(features, feature)));
	json_object_set_new(object, "features", known);
	unsigned parts_max = features->parts_max;
	json_object_set_new(object, "parts_max", parts_max ? json_integer(parts_max) : json_null());
}
