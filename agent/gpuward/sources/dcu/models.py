"""The names that Hygon's dcu-exporter gives its cards, by PCI device id."""

_IDS = {
    "Z100": (0x54B7,),
    "Z100L": (0x55B7,),
    "Z200SM_71": (0x55C7,),
    "Z200SM_71_S": (0x55D7,),
    "Z200SM_80": (0x51B7,),
    "Z200SM_81": (0x56B7,),
    "ZIFANG 8182": (0x52B7,),
    "ZIFANG 8185": (0x57B7,),
    "K100": (0x62B7,),
    "K100-LC": (0x62C7,),
    "K100_AI": (0x6210,),
    "K100_AI_i": (0x6213,),
    "K100_LC_AI": (0x6212,),
    "K100_LC_E_AI": (0x6211,),
    "K500SM": (0x1D94, 0x61B7, 0x61D7, 0x61E7),
    "K500SM_AI": (0x62A0, 0x62B0),
    "K500SM_B": (0x61A7, 0x61C7),
    "HG Design DCU K500": (0x61F7, 0x6214),
}
MODELS = {device_id: name for name, ids in _IDS.items() for device_id in ids}
