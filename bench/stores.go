package main

func storeLoads() []load { return nil }
