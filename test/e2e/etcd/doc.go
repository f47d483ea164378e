// Package etcd takes one cluster through the loss of a member, of all of etcd's volumes, and of the stack.
package etcd
