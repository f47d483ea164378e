//go:build e2e

package rig

import (
	"fmt"
	"net/http"
	"strconv"
)

// describeInterface answers for an etcd member's network interface, which has the address that its name leads to.
func (r *Rig) describeInterface(w http.ResponseWriter, c *call, node *Node) {
	if node.stableHost == 0 || c.form.Get("NetworkInterfaceId.1") != node.group.interfaceID {
		c.refuse(w, http.StatusBadRequest, "InvalidNetworkInterfaceID.NotFound", "not this member's interface")
		return
	}
	var attachment string
	if holder := r.interfaceHolder(node.stableHost); holder != nil {
		attachment = "<attachment><instanceId>" + holder.ID + "</instanceId></attachment>"
	}
	fmt.Fprintf(w, "<DescribeNetworkInterfacesResponse><networkInterfaceSet><item>"+
		"<macAddress>%s</macAddress><privateIpAddress>%s%d</privateIpAddress>%s"+
		"</item></networkInterfaceSet></DescribeNetworkInterfacesResponse>", hardwareAddress(node.stableHost), subnet, node.stableHost, attachment)
}

func (r *Rig) interfaceHolder(host int) *Node {
	for _, node := range r.Nodes("") {
		if node.host == host || node.stableHost == host && node.attached.Load() {
			return node
		}
	}
	return nil
}

func (r *Rig) attachInterface(w http.ResponseWriter, c *call, node *Node) {
	switch {
	case node.stableHost == 0 || c.form.Get("NetworkInterfaceId") != node.group.interfaceID || c.form.Get("InstanceId") != node.ID:
		c.deny(w, "not this member's interface and instance")
	case r.interfaceHolder(node.stableHost) != nil:
		c.refuse(w, http.StatusBadRequest, "InvalidNetworkInterface.InUse", "the interface is in use")
	default:
		node.attached.Store(true)
		if err := r.network.plugIn(int(node.initPID.Load()), node.stableHost); err != nil {
			c.refuse(w, http.StatusBadRequest, "InternalError", err.Error())
			return
		}
		fmt.Fprint(w, "<AttachNetworkInterfaceResponse><attachmentId>eni-attach-0</attachmentId></AttachNetworkInterfaceResponse>")
	}
}

// plugIn gives a process a second interface, which is down and has no address, as EC2 does.
func (n *network) plugIn(pid, host int) error {
	// In a VPC, an address is reached through its own interface only.
	if _, err := output(n.command("nsenter", "--net=/proc/"+strconv.Itoa(pid)+"/ns/net",
		"sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")); err != nil {
		return err
	}
	link := fmt.Sprintf("eni%d", pid)
	return n.ip(
		fmt.Sprintf("link add %s type veth peer name eth1 address %s netns %d", link, hardwareAddress(host), pid),
		fmt.Sprintf("link set %s master bridge0 up", link),
	)
}

func hardwareAddress(host int) string { return fmt.Sprintf("02:00:00:00:00:%02x", host) }
