#ifndef ROWCALL_SERVER_METRICS_STATE_H_
#define ROWCALL_SERVER_METRICS_STATE_H_

#include "server/metrics/metrics.h"
#include "server/metrics/scrape.h"

namespace rowcall {

// Adds what is read at the moment of a scrape: readiness, versions, tables,
// replicas, the certificate and the process's own figures.
void AddState(const MetricSources& sources, Scrape& scrape);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_METRICS_STATE_H_
