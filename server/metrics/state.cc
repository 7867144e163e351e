// AddState(), from scrape.h.

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "flags/program.h"
#include "net/security/certificates.h"
#include "server/metrics/metrics.h"
#include "server/metrics/scrape.h"

namespace rowcall {
namespace {

const std::time_t kStartTime = std::time(nullptr);

void AddServer(const MetricSources& sources, const Report& report,
               Scrape& scrape) {
  const std::string holds = report.placement
                                ? fmt::format("{}/{}", report.placement->shard,
                                              report.placement->layout.shards)
                                : "gateway";
  scrape.Add("rowcall_server_info", "The server's release and what it holds.",
             1, {{"release", std::string(flags::Release())}, {"holds", holds}});
  scrape.Add("rowcall_ready", "1 if the server passes its readiness check.",
             sources.ready ? 1 : 0);
  scrape.Add("rowcall_unauthenticated_calls_total",
             "Calls refused for their token or for lack of a certificate.",
             sources.authenticator.refusals());

  const std::string& certificate = sources.flags.options.security.tls_cert_file;
  if (certificate.empty()) return;
  if (const auto expiry = CertificateExpiry(certificate); expiry.ok()) {
    scrape.Add("rowcall_certificate_expiry_timestamp_seconds",
               "When the certificate in --tls-cert stops being valid.",
               absl::ToUnixSeconds(*expiry));
  }
}

void AddModel(const ModelStatus& model, const Report& report, Scrape& scrape) {
  const Scrape::Labels labels = {{"model", model.name}};
  scrape.Add("rowcall_serving_version", "The version being served; 0 for none.",
             model.serving, labels);
  scrape.Add("rowcall_next_version", "The version to come; 0 for none.",
             model.next, labels);
  scrape.Add("rowcall_held_versions", "How many versions are in memory.",
             model.held.size(), labels);
  scrape.Add("rowcall_refused_versions",
             "How many versions, from the serving one up, it cannot load.",
             std::distance(model.refused.lower_bound(model.serving),
                           model.refused.end()),
             labels);
  for (const auto& held : report.versions) {
    if (held->name == model.name && held->version == model.serving &&
        held->created_unix != 0) {
      scrape.Add("rowcall_version_published_timestamp_seconds",
                 "When the serving version was published.", held->created_unix,
                 labels);
    }
  }
  for (const TableHolding& table : model.tables) {
    const Scrape::Labels of_table = {labels[0], {"table", table.name}};
    scrape.Add("rowcall_table_rows", "Rows held of the serving version.",
               table.rows, of_table);
    scrape.Add("rowcall_table_bytes", "Memory that those rows take.",
               table.bytes, of_table);
    if (!table.on_disk) continue;
    scrape.Add("rowcall_table_disk_bytes", "Disk that those rows take.",
               table.disk_bytes, of_table);
  }
}

void AddReplicas(const MetricSources& sources, Scrape& scrape) {
  if (sources.flags.options.peers.empty()) return;
  auto reports = sources.router.PeerReports();
  reports.push_back(sources.catalog.report());
  std::vector<int> replicas;
  for (const auto& report : reports) {
    if (!report->placement) continue;
    replicas.resize(report->placement->layout.shards);
    if (report->ready && !report->draining) {
      ++replicas[report->placement->shard];
    }
  }
  for (size_t shard = 0; shard < replicas.size(); ++shard) {
    scrape.Add("rowcall_ready_replicas",
               "Ready servers of a shard that this one can reach, or is.",
               replicas[shard], {{"shard", std::to_string(shard)}});
  }
}

void AddDisk(const Disk& disk, Scrape& scrape) {
  const RowCache::Counts counts = disk.cache().counts();
  scrape.Add("rowcall_cache_hits_total", "Rows on disk that the cache had.",
             counts.hits);
  scrape.Add("rowcall_cache_misses_total", "Rows on disk that it lacked.",
             counts.misses);
  scrape.Add("rowcall_cache_bytes", "The rows in the cache.", counts.row_bytes);
  scrape.Add("rowcall_cache_capacity_bytes",
             "The cache's memory, with its index.", disk.options().cache_bytes);
  if (const auto free = disk.FreeBytes(); free.ok()) {
    scrape.Add("rowcall_disk_free_bytes", "Room in --storage-dir.", *free);
  }
}

void AddProcess(const Resources& resources, Scrape& scrape) {
  int64_t virtual_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  scrape.Add("process_resident_memory_bytes", "Memory in use.",
             resident_pages * sysconf(_SC_PAGESIZE));
  scrape.Add("rowcall_memory_capacity_bytes",
             "The container's memory limit, or the machine's memory.",
             resources.memory_bytes);
  scrape.Add("process_cpu_seconds_total", "CPU time used.",
             static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  scrape.Add("rowcall_cpu_capacity", "The CPUs that the server may use.",
             resources.cpus);
  std::error_code ignored;
  scrape.Add("process_open_fds", "Open file descriptors.",
             std::ranges::distance(std::filesystem::directory_iterator(
                 "/proc/self/fd", ignored)));
  scrape.Add("process_start_time_seconds", "When the server started.",
             kStartTime);
}

}  // namespace

void AddState(const MetricSources& sources, Scrape& scrape) {
  const std::shared_ptr<const Report> report = sources.catalog.report();
  AddServer(sources, *report, scrape);
  for (const ModelStatus& model : report->models) {
    AddModel(model, *report, scrape);
  }
  AddReplicas(sources, scrape);
  scrape.Add("rowcall_request_memory_bytes",
             "Memory that connections and requests have reserved.",
             sources.memory.used());
  scrape.Add("rowcall_request_memory_capacity_bytes",
             "Memory that the tables leave for them.",
             sources.memory.capacity());
  if (sources.disk != nullptr) AddDisk(*sources.disk, scrape);
  AddProcess(sources.flags.resources, scrape);
}

}  // namespace rowcall
