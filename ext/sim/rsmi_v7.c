/* Simulated ROCm SMI 7.6, the generation that ships with HyHAL: larger structs, and HyLink. */
#include "rsmi_abi.h"

typedef rsmi_v7_frequencies frequencies;
typedef rsmi_v7_pcie_bandwidth pcie_bandwidth;
typedef rsmi_v7_error_count error_count;
typedef rsmi_v7_event event_data;

#include "rsmi_common.h"

READING(rsmi_dev_xhcl_link_number_get, uint32_t, card->link_count)

uint32_t rsmi_dev_xhcl_link_state_get(uint32_t index, uint32_t link, uint32_t *state) {
    ENTER(index);
    if (link >= card->link_count) return RSMI_STATUS_NO_DATA;
    ANSWER(state, card->links[link].state);
}

uint32_t rsmi_dev_power_get(uint32_t index, uint64_t *microwatts, uint32_t *kind) {
    *kind = 0;
    return rsmi_dev_power_ave_get(index, 0, microwatts);
}
