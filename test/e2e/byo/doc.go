// Package byo tests holdfast with what people bring: OpenTofu, kubeadm, and a PKI of their own.
package byo
