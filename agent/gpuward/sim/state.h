/* One vendor's simulated devices: a file that the libraries map and gpuward.sim edits live.
 * state.py builds its view of the file by parsing this header, so keep to these simple forms.
 * Readings are in the vendor's own units, and INT64_MIN means "not supported". */
#ifndef GPUWARD_SIM_STATE_H
#define GPUWARD_SIM_STATE_H

#include <stdint.h>

/* One NVLink or HyLink. */
typedef struct {
    int64_t state, asleep, sent_kib, received_kib, replays, recoveries, crc_errors, symbol_errors;
    int64_t remote_bus; /* The PCI bus at the far end, or 0 where the driver does not say. */
} sim_link;

/* A MIG instance or a vDCU. */
typedef struct {
    char uuid[48], profile[32];
    int64_t id, compute_id, compute_units, memory_total, memory_used, utilization;
} sim_part;

typedef struct {
    int64_t pid, instance, memory, utilization, is_mps_client;
} sim_process;

/* One device. The library counts in `calls` and `cycles`, so that tests can wait for progress. */
typedef struct {
    char uuid[48], name[64], serial[32];
    int64_t pci_vendor, pci_device, pci_bus, pci_function, hides_pci;
    int64_t fault, latency_us, calls, cycles;
    int64_t utilization, memory_utilization, encoder, decoder, jpeg, ofa;
    int64_t memory_total, memory_used, memory_reserved;
    int64_t temperature, memory_temperature, hotspot_temperature, fan, pstate;
    int64_t shutdown_temperature, slowdown_temperature, max_temperature, max_memory_temperature;
    int64_t reports_margin, hides_limits, vgpu_licence, compute_units;
    int64_t power, power_limit, energy;
    int64_t core_clock, memory_clock, max_core_clock, max_memory_clock;
    int64_t throttle_reasons, throttled_ns[9];
    int64_t ecc_corrected, ecc_uncorrected, lifetime_corrected, lifetime_uncorrected;
    int64_t sram_threshold, recovery_action;
    int64_t remapped_corrected, remapped_uncorrected, remap_pending, remap_failed;
    int64_t retired_corrected, retired_uncorrected, retired_pending, unreservable_pages;
    int64_t pcie_generation, pcie_max_generation, pcie_width, pcie_max_width;
    int64_t pcie_replays, pcie_sent, pcie_received;
    int64_t fabric_state, fabric_status, fabric_health, fabric_health_mask, fabric_revision;
    int64_t has_gpm, gpm_fails, mig_mode, part_count, process_count;
    int64_t link_version, link_count;
    int64_t link_error, link_error_clears; /* HyLink's status, and whether reading it resets it. */
    int64_t brand, virtualization_mode;
    int64_t memory_unrepairable, channel_repair_pending, tpc_repair_pending, bank_repair_pending;
    int64_t inforom_corrupt;
    int64_t bar1_total, bar1_used, min_power_limit, max_power_limit, default_power_limit;
    int64_t video_clock, max_video_clock, application_core_clock, application_memory_clock;
    int64_t persistence_mode, compute_mode, ecc_mode, pending_ecc_mode, compute_capability;
    int64_t auto_boost;
    int64_t p2p_status; /* NVML's answer for every pair that this GPU is in. */
    /* A return code for every call, and one for all but those of identity and memory. */
    int64_t error_code, partial_error_code;
    /* Either of these narrows error_code to one function, or to one of NVML's field ids. */
    char failing_call[64];
    int64_t failing_field;
    int64_t failing_call_latency_us; /* That one function also takes this long. */
    /* Troubles of libcuda and HIP alone: see load.py. `launches` counts kernels and copies. */
    int64_t flipped_byte, lying_sms, host_link_fault, peer_link_fault, speed_percent;
    int64_t free_memory_percent, load_fault, load_error_code, troubled_instance, launches;
    char troubled_work[32];
    sim_process testers[16]; /* Processes that opened it through either. Some have ended. */
    sim_link links[18];
    sim_part parts[8];
    sim_process processes[2048];
} sim_device;

/* What one of NVML's functions or fields costs, and how often each device was asked for it. */
typedef struct {
    char name[64]; /* Empty for a field, whose place in the table is its id. */
    int64_t cpu_ns, calls[64];
} sim_meter;

/* The lock of a driver that locks as a whole: see lock.py. */
typedef struct {
    int64_t is_used, longest_queue, waits, held_ns;
    int64_t mutex[8];   /* Room for a pthread_mutex_t. */
    int64_t queue[256]; /* The pid of each thread that holds it or waits. The first is a test's. */
} sim_lock;

/* The whole file: the driver, and its devices. */
typedef struct {
    char driver_version[32];
    int64_t driver_loaded, init_fault, inits, shutdowns;
    int64_t device_count;
    int64_t latency_us, blocking_us; /* Each call sleeps the first; ROCm SMI's slow ones both. */
    int64_t moving_since_us;         /* Once it is set, gauges wander and counters grow. */
    int64_t init_code, count_code; /* Return codes of those two calls. */
    int64_t confidential_compute, confidential_compute_ready, long_process_records;
    int64_t cuda_version, runtime_init_code; /* The second is what cuInit or hipInit returns. */
    sim_device devices[64];
    sim_meter functions[192], fields[320];
    sim_lock lock;
} sim_node;

/* Appended to the vendor's events file. */
typedef struct {
    int64_t device, type, data, instance; /* The MIG GPU instance, or -1. */
} sim_event;

#endif
