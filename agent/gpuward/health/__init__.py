"""Health: from what the sources saw, to a verdict. It has no I/O, no clock and no randomness.

Theory of operation
-------------------
Each function in `machine` takes the last state, one piece of news and the time, and returns the
next state and the events to publish. It works on a `Transition`, which is a copy. So the agent,
`gpuward replay` and the tests all run the same code, on whichever clock they have.

A *fault* is one thing that is wrong with one subject: a card, an NVSwitch or the node. It makes
its subject degraded or failed until it clears. A *notice* is only an event. What each fault means
and how it clears is data, in `faults.toml`; `catalogue` reads it.

News comes in two forms. A *signal* is something that happened: a kernel line or a driver's event.
`signals` counts it, and `lines` reads its severity. A *sample* is a device's present readings.
Each round of samples goes through these stages, in this order:

1. Who is here? `identity` compares the cards that we remember with those that answer and those on
   the PCI bus. A card is its UUID, and a machine is its set of cards. `inventory` then carries each
   card's faults to where it is now, and drops those of cards that were replaced, or that belong to
   another machine.
2. What is normal for each card? `learning` keeps its baseline: links that have been up, its widest
   PCIe link, errors that are old news.
3. What is wrong? `polling` runs `checks` and `link_checks` on the cards that answer. `presence`
   looks at those that are listed and silent, and `absence` at those that are not listed. Each finds
   evidence, finds all well, or cannot tell. A guess can degrade a card, but never fail it.
4. Has it lasted? `debounce` turns a finding into a change only once two cycles agree and the
   fault's time has passed. `lifecycle` then raises or clears the fault.
5. What has been mended? `recovery` clears faults after a reset or a reboot, once their card has
   passed the checks. `clearing` does so on an operator's word.

Most cycles change nothing that is judged, and `calm` then skips all five.

One cause often shows as many faults, on several cards. `incidents` groups them as they are
raised, picks the cause, charges that card alone, and gives up on a card that repairs do not help.

A device that cannot be seen is `unknown`, which neither adds nor lifts a taint. `validation` runs
beside all this: after each reason for doubt, a device must stay well for a while before its node
takes work again.

`state` lists all that is remembered: `Memory` is stored, and the rest is learnt again at a restart.
Where the state file is lost or behind, `handover` takes up what an earlier run left on the Node.
"""
