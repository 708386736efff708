/* The worker's jobs. Each fills in @result; @files holds a descriptor for each Evidence. */
#pragma once

#include "common/common.h"

bool pfx_job_inspect(int file, int debug_file /* or -1 */, Pfx__Result *result, GError **error);
bool pfx_job_top(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error);
bool pfx_job_explain(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error);
bool pfx_job_export(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error);
bool pfx_job_import(const Pfx__Recording *request, const int *files, Pfx__Result *result,
                    GError **error);
bool pfx_job_compile(const Pfx__Job *job, const int *files, Pfx__Result *result, GError **error);
bool pfx_job_rescue(const Pfx__Rescue *request, Pfx__Result *result, GError **error);

/* Takes over @json. */
void pfx_result_set_json(Pfx__Result *result, json_t *json);
