// Package dotnet has field types for messages that are shared with .NET endpoints.
//
// Go's own types misread some of what .NET writes: [time.Time] refuses a date with no zone,
// [time.Duration] is a number where .NET has text, and float64 rounds a decimal. [DateTime],
// [TimeSpan] and [Decimal] carry these values through encoding/json without loss, and write what
// Rebus's default serializer accepts. A value that the other side cannot hold is an error, except
// that time finer than .NET's tick of 100 ns is dropped.
//
// Use a pointer for a nullable field. Errors never quote the value, as it is part of a message.
package dotnet
