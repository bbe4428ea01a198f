/* Simulated ROCm SMI: all that Hygon's two generations have in common.
 * The including file names its generation's structs: frequencies, pcie_bandwidth, error_count
 * and event_data. */
#include <pthread.h>
#include <string.h>

#include "sim.h"

enum { MAX_CARDS = 64, UMC_BLOCK = 1, ECC_BLOCKS = 0x7 };

static sim_node *node;
static int users;
static uint32_t card_count; /* Fixed at init, as in the real library. */
static pthread_mutex_t locks[MAX_CARDS];
static sim_events events;
static bool events_are_open;
static uint64_t wanted_events[MAX_CARDS];

/* A call holds its card's lock, so a slow one keeps the others waiting. */
static uint32_t enter(uint32_t index, const char *function, bool blocks, bool basic) {
    if (!users) return RSMI_STATUS_INIT_ERROR;
    if (index >= card_count) return RSMI_STATUS_INVALID_ARGS;
    pthread_mutex_lock(&locks[index]);
    int fault = sim_enter(&node->devices[index]);
    if (blocks && !fault) sim_sleep_us(node->blocking_us);
    pthread_mutex_unlock(&locks[index]);
    if (fault == FAULT_LOST) return RSMI_STATUS_NOT_SUPPORTED;
    return fault ? RSMI_STATUS_PERMISSION : sim_error_code(&node->devices[index], function, basic);
}

#define ENTER_CALL(index, blocks, basic)                                                           \
    uint32_t entered = enter(index, __func__, blocks, basic);                                      \
    if (entered != RSMI_STATUS_SUCCESS) return entered;                                            \
    sim_device *card __attribute__((unused)) = &node->devices[index]
#define ENTER(index) ENTER_CALL(index, false, false)
#define ENTER_BASIC(index) ENTER_CALL(index, false, true)
#define ENTER_BLOCKING(index) ENTER_CALL(index, true, false)

#define REQUIRE(supported)                                                                         \
    if (!(supported)) return RSMI_STATUS_NOT_SUPPORTED

#define ANSWER(out, reading)                                                                       \
    int64_t answer = (reading);                                                                    \
    REQUIRE(answer != ABSENT);                                                                     \
    *(out) = (__typeof__(*(out)))answer;                                                           \
    return RSMI_STATUS_SUCCESS

#define READING(function, type, reading)                                                           \
    uint32_t function(uint32_t index, type *out) {                                                 \
        ENTER(index);                                                                              \
        ANSWER(out, reading);                                                                      \
    }

#define IDENTITY(function, type, reading)                                                          \
    uint32_t function(uint32_t index, type *out) {                                                 \
        ENTER_BASIC(index);                                                                        \
        ANSWER(out, reading);                                                                      \
    }

#define READING_OF_KIND_ZERO(function, basic, reading)                                             \
    uint32_t function(uint32_t index, uint32_t kind, uint64_t *out) {                              \
        ENTER_CALL(index, false, basic);                                                           \
        REQUIRE(kind == 0);                                                                        \
        ANSWER(out, reading);                                                                      \
    }

uint32_t rsmi_init(uint64_t flags) {
    (void)flags;
    sim_node *found = sim_open("hygon");
    if (!found || sim_suffer(&found->init_fault)) return RSMI_STATUS_INIT_ERROR;
    if (found->init_code) return (uint32_t)found->init_code;
    node = found;
    if (users++ == 0) {
        card_count = (uint32_t)node->device_count;
        for (int index = 0; index < MAX_CARDS; index++) pthread_mutex_init(&locks[index], NULL);
    }
    __atomic_add_fetch(&node->inits, 1, __ATOMIC_RELAXED);
    return RSMI_STATUS_SUCCESS;
}

uint32_t rsmi_shut_down(void) {
    if (!users) return RSMI_STATUS_INIT_ERROR;
    users--;
    __atomic_add_fetch(&node->shutdowns, 1, __ATOMIC_RELAXED);
    return RSMI_STATUS_SUCCESS;
}

uint32_t rsmi_num_monitor_devices(uint32_t *count) {
    if (!users) return RSMI_STATUS_INIT_ERROR;
    if (node->count_code) return (uint32_t)node->count_code;
    ANSWER(count, card_count);
}

uint32_t rsmi_version_str_get(uint32_t component, char *version, uint32_t size) {
    if (!users) return RSMI_STATUS_INIT_ERROR;
    REQUIRE(component == 0);
    sim_copy_text(version, size, node->driver_version);
    return RSMI_STATUS_SUCCESS;
}

/* Remembered from init, so it answers for a card that has vanished. */
uint32_t rsmi_dev_pci_id_get(uint32_t index, uint64_t *id) {
    if (index >= card_count) return RSMI_STATUS_INVALID_ARGS;
    const sim_device *card = &node->devices[index];
    REQUIRE(card->hides_pci != 1);
    ANSWER(id, card->pci_bus << 8 | (card->pci_function > 0 ? card->pci_function & 7 : 0));
}

uint32_t rsmi_dev_name_get(uint32_t index, char *name, size_t size) {
    ENTER_BASIC(index);
    sim_copy_text(name, size, card->name);
    return RSMI_STATUS_SUCCESS;
}

uint32_t rsmi_dev_serial_number_get(uint32_t index, char *serial, uint32_t size) {
    ENTER_BASIC(index);
    REQUIRE(card->serial[0]);
    sim_copy_text(serial, size, card->serial);
    return RSMI_STATUS_SUCCESS;
}

IDENTITY(rsmi_dev_id_get, uint16_t, card->pci_device)
IDENTITY(rsmi_dev_vendor_id_get, uint16_t, card->pci_vendor)
IDENTITY(rsmi_dev_unique_id_get, uint64_t, 0x5100000000000000 + card->pci_bus)
READING(rsmi_dev_memory_busy_percent_get, uint32_t, sim_gauge(card, card->memory_utilization))
READING(rsmi_dev_pci_replay_counter_get, uint64_t, card->pcie_replays)
READING(rsmi_dev_ecc_enabled_get, uint64_t, card->ecc_corrected == ABSENT ? ABSENT : ECC_BLOCKS)
READING_OF_KIND_ZERO(rsmi_dev_memory_total_get, true, card->memory_total)
READING_OF_KIND_ZERO(rsmi_dev_memory_usage_get, true, card->memory_used)
READING_OF_KIND_ZERO(rsmi_dev_power_ave_get, false, sim_gauge(card, card->power))
READING_OF_KIND_ZERO(rsmi_dev_power_cap_get, false, card->power_limit)

uint32_t rsmi_dev_xgmi_error_status(uint32_t index, uint32_t *status) {
    ENTER(index);
    bool clears = card->link_error_clears == 1 && card->link_error > 0;
    int64_t *errors = &card->link_error;
    ANSWER(status, clears ? __atomic_exchange_n(errors, 0, __ATOMIC_RELAXED) : *errors);
}

uint32_t rsmi_dev_busy_percent_get(uint32_t index, uint32_t *percent) {
    ENTER_BLOCKING(index);
    ANSWER(percent, sim_gauge(card, sim_utilization(card)));
}

uint32_t rsmi_dev_pci_throughput_get(uint32_t index, uint64_t *sent, uint64_t *received,
                                     uint64_t *largest_packet) {
    ENTER_BLOCKING(index);
    *largest_packet = 256;
    *received = (uint64_t)card->pcie_received;
    ANSWER(sent, card->pcie_sent);
}

uint32_t rsmi_dev_energy_count_get(uint32_t index, uint64_t *ticks, float *microjoules_a_tick,
                                   uint64_t *timestamp) {
    ENTER(index);
    *microjoules_a_tick = 16;
    *timestamp = (uint64_t)sim_wall_us() * 1000;
    ANSWER(ticks, sim_counter(card->energy, card->power / 16));
}

/* Sensors: edge, junction, memory. Metrics: 0 present, 5 critical, 7 emergency. */
uint32_t rsmi_dev_temp_metric_get(uint32_t index, uint32_t sensor, uint32_t metric, int64_t *out) {
    ENTER(index);
    int64_t present[] = {card->temperature, card->hotspot_temperature, card->memory_temperature};
    REQUIRE(sensor < 3 && present[sensor] != ABSENT && (metric == 0 || metric == 5 || metric == 7));
    int64_t critical = sensor == 2 ? card->max_memory_temperature : card->slowdown_temperature;
    int64_t limit = metric == 5 ? critical : card->shutdown_temperature;
    ANSWER(out, metric == 0 ? sim_gauge(card, present[sensor]) : limit);
}

/* Levels: the lowest, the present one, the highest. Clock 0 is the system's and 4 the memory's. */
uint32_t rsmi_dev_gpu_clk_freq_get(uint32_t index, uint32_t clock, frequencies *out) {
    ENTER(index);
    REQUIRE(clock == 0 || clock == 4);
    int64_t present = clock ? card->memory_clock : card->core_clock;
    int64_t highest = clock ? card->max_memory_clock : card->max_core_clock;
    REQUIRE(highest != ABSENT);
    *out = (frequencies){.num_supported = 3, .current = present == ABSENT ? UINT32_MAX : 1};
    out->frequency[0] = 300000000;
    out->frequency[1] = (uint64_t)(present == ABSENT ? highest : present);
    out->frequency[2] = (uint64_t)highest;
    return RSMI_STATUS_SUCCESS;
}

uint32_t rsmi_dev_pci_bandwidth_get(uint32_t index, pcie_bandwidth *out) {
    static const uint64_t TRANSFERS[] = {0, 2500000000, 5000000000, 8000000000, 16000000000, 32000000000};
    ENTER(index);
    REQUIRE(card->pcie_generation >= 1 && card->pcie_generation <= 5);
    *out = (pcie_bandwidth){.lanes = {(uint32_t)card->pcie_width, (uint32_t)card->pcie_max_width}};
    out->transfer_rate.num_supported = 2;
    out->transfer_rate.frequency[0] = TRANSFERS[card->pcie_generation];
    out->transfer_rate.frequency[1] = TRANSFERS[card->pcie_max_generation];
    return RSMI_STATUS_SUCCESS;
}

/* The memory controller has the card's errors; SDMA and GFX have none. */
uint32_t rsmi_dev_ecc_count_get(uint32_t index, uint64_t block, error_count *out) {
    ENTER(index);
    REQUIRE(card->ecc_corrected != ABSENT && block & ECC_BLOCKS);
    memset(out, 0, sizeof *out);
    if (block == UMC_BLOCK) {
        out->correctable_err = (uint64_t)card->ecc_corrected;
        out->uncorrectable_err = (uint64_t)card->ecc_uncorrected;
    }
    return RSMI_STATUS_SUCCESS;
}

uint32_t rsmi_dev_memory_reserved_pages_get(uint32_t index, uint32_t *count, rsmi_page *pages) {
    ENTER(index);
    REQUIRE(card->retired_uncorrected != ABSENT);
    int64_t by_status[] = {card->retired_uncorrected, card->retired_pending, card->unreservable_pages};
    uint32_t room = pages ? *count : 0;
    *count = 0;
    for (uint32_t status = 0; status < 3; status++)
        for (int64_t page = 0; page < by_status[status]; page++, ++*count)
            if (*count < room) pages[*count] = (rsmi_page){*count + 1, 4096, status};
    return pages && *count > room ? RSMI_STATUS_INSUFFICIENT_SIZE : RSMI_STATUS_SUCCESS;
}

static const sim_process *process_on(uint32_t index, uint32_t pid) {
    EACH_PROCESS(found, &node->devices[index])
        if (found->pid == pid) return found;
    return NULL;
}

uint32_t rsmi_compute_process_gpus_get(uint32_t pid, uint32_t *cards, uint32_t *count) {
    uint32_t room = cards ? *count : 0;
    *count = 0;
    for (uint32_t index = 0; index < card_count; index++)
        if (process_on(index, pid) && ++*count <= room) cards[*count - 1] = index;
    return cards && *count > room ? RSMI_STATUS_INSUFFICIENT_SIZE : RSMI_STATUS_SUCCESS;
}

uint32_t rsmi_compute_process_info_get(rsmi_process *processes, uint32_t *count) {
    if (!users) return RSMI_STATUS_INIT_ERROR;
    uint32_t room = processes ? *count : 0;
    *count = 0;
    for (uint32_t index = 0; index < card_count; index++)
        EACH_PROCESS(found, &node->devices[index]) {
            uint32_t pid = (uint32_t)found->pid, first = 0, one = 1;
            rsmi_compute_process_gpus_get(pid, &first, &one);
            if (first == index && ++*count <= room)
                processes[*count - 1] = (rsmi_process){.process_id = pid, .pasid = 32768 + *count};
        }
    return processes && *count > room ? RSMI_STATUS_INSUFFICIENT_SIZE : RSMI_STATUS_SUCCESS;
}

static uint32_t sum_process(uint32_t pid, uint32_t first, uint32_t end, rsmi_process *out) {
    uint32_t status = RSMI_STATUS_NOT_FOUND;
    *out = (rsmi_process){.process_id = pid};
    for (uint32_t index = first; index < end; index++) {
        const sim_process *found = process_on(index, pid);
        if (!found) continue;
        out->vram_usage += (uint64_t)found->memory;
        out->cu_occupancy = (uint32_t)found->utilization;
        status = RSMI_STATUS_SUCCESS;
    }
    return status;
}

uint32_t rsmi_compute_process_info_by_pid_get(uint32_t pid, rsmi_process *out) {
    return sum_process(pid, 0, card_count, out);
}

uint32_t rsmi_compute_process_info_by_device_get(uint32_t pid, uint32_t index, rsmi_process *out) {
    ENTER(index);
    return sum_process(pid, index, index + 1, out);
}

uint32_t rsmi_event_notification_init(uint32_t index) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    ENTER(index);
    pthread_mutex_lock(&opening);
    events_are_open = events_are_open || sim_events_open(&events, "hygon");
    pthread_mutex_unlock(&opening);
    return events_are_open ? RSMI_STATUS_SUCCESS : RSMI_STATUS_INIT_ERROR;
}

uint32_t rsmi_event_notification_mask_set(uint32_t index, uint64_t mask) {
    ENTER(index);
    ANSWER(&wanted_events[index], (int64_t)mask);
}

uint32_t rsmi_event_notification_stop(uint32_t index) {
    return rsmi_event_notification_mask_set(index, 0);
}

uint32_t rsmi_event_notification_get(int timeout_ms, uint32_t *count, event_data *out) {
    if (!events_are_open || *count == 0) return RSMI_STATUS_INVALID_ARGS;
    int64_t deadline = sim_wall_us() + (int64_t)timeout_ms * 1000;
    sim_event event;
    *count = 0;
    while (sim_events_wait(&events, &event, deadline)) {
        if (!(wanted_events[event.device] >> (event.type - 1) & 1)) continue;
        *out = (event_data){(uint32_t)event.device, (uint32_t)event.type, "simulated"};
        ANSWER(count, 1);
    }
    return RSMI_STATUS_NO_DATA;
}
