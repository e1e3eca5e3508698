/* The device `lab-link`, which link.h describes. Its property `path` names a Unix socket. */
#include "qemu/osdep.h"
#include "hw/core/cpu.h"
#include "hw/pci/pci.h"
#include "hw/qdev-properties.h"
#include "migration/vmstate.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "qemu/sockets.h"
#include "sysemu/cpu-timers.h"
#include "sysemu/runstate.h"
#include "link.h"

#define TYPE_LAB_LINK "lab-link"
OBJECT_DECLARE_SIMPLE_TYPE(LabLink, LAB_LINK)

struct LabLink {
    PCIDevice parent;
    MemoryRegion doorbell, buffer;
    char *path;
    int socket;
};

static G_NORETURN void fail(const char *cause)
{
    error_report("lab-link: %s", cause);
    _exit(1);
}

static void receive(int socket, void *to, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(socket, (char *)to + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR)) {
            fail("the other end has gone");
        }
        done += MAX(got, 0);
    }
}

/* Every CPU stops at its present instruction. QEMU alone would stop them a moment later. */
static void pause_machine(void)
{
    CPUState *cpu;
    CPU_FOREACH(cpu) {
        cpu->stop = true;
        cpu_exit(cpu);
    }
    vm_stop(RUN_STATE_PAUSED);
}

static void ring(void *opaque, hwaddr address, uint64_t value, unsigned width)
{
    LabLink *link = opaque;
    struct link_message *message = memory_region_get_ram_ptr(&link->buffer);
    size_t size = sizeof *message + MIN(message->size, LINK_MAX_DATA);

    /* This matters only to a host that runs in real time. */
    cpu_disable_ticks();
    /* QEMU's monitor may have an answer to give meanwhile. */
    qemu_mutex_unlock_iothread();
    if (qemu_write_full(link->socket, message, size) != size) {
        fail("the other end has gone");
    }
    receive(link->socket, message, sizeof *message);
    if (message->size > LINK_MAX_DATA) {
        fail("a message is larger than the buffer");
    }
    receive(link->socket, message->data, message->size);
    qemu_mutex_lock_iothread();
    cpu_enable_ticks();
    if (message->kind == LINK_PAUSE) {
        pause_machine();
    }
}

static uint64_t read_zero(void *opaque, hwaddr address, unsigned width)
{
    return 0;
}

static const MemoryRegionOps doorbell_ops = {.read = read_zero, .write = ring};

static void realize(PCIDevice *device, Error **errp)
{
    LabLink *link = LAB_LINK(device);
    link->socket = unix_connect(link->path, &error_fatal);
    memory_region_init_io(&link->doorbell, OBJECT(link), &doorbell_ops, link, "doorbell",
                          LINK_DOORBELL_BYTES);
    memory_region_init_ram(&link->buffer, OBJECT(link), "buffer", LINK_BUFFER_BYTES, &error_fatal);
    pci_register_bar(device, LINK_DOORBELL_BAR, PCI_BASE_ADDRESS_SPACE_MEMORY, &link->doorbell);
    pci_register_bar(device, LINK_BUFFER_BAR, PCI_BASE_ADDRESS_SPACE_MEMORY, &link->buffer);
}

static const VMStateDescription snapshot = {
    .name = TYPE_LAB_LINK,
    .version_id = 1,
    .fields = (VMStateField[]) {VMSTATE_PCI_DEVICE(parent, LabLink), VMSTATE_END_OF_LIST()},
};

static Property properties[] = {
    DEFINE_PROP_STRING("path", LabLink, path),
    DEFINE_PROP_END_OF_LIST(),
};

static void class_init(ObjectClass *class, void *data)
{
    PCIDeviceClass *pci = PCI_DEVICE_CLASS(class);
    pci->realize = realize;
    pci->vendor_id = LINK_VENDOR;
    pci->device_id = LINK_DEVICE;
    pci->class_id = PCI_CLASS_COMMUNICATION_OTHER;
    DEVICE_CLASS(class)->vmsd = &snapshot;
    device_class_set_props(DEVICE_CLASS(class), properties);
}

static const TypeInfo types[] = {{
    .name = TYPE_LAB_LINK,
    .parent = TYPE_PCI_DEVICE,
    .instance_size = sizeof(LabLink),
    .class_init = class_init,
    .interfaces = (InterfaceInfo[]) {{INTERFACE_CONVENTIONAL_PCI_DEVICE}, {}},
}};
DEFINE_TYPES(types)
